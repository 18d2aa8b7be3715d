"""Parts of a main loop that are the same with ordinary loads and with TMA."""

import triton
import triton.language as tl

from gemmpick.kernels.common.pointer import load
from gemmpick.kernels.common.tma import fetch


@triton.jit
def steps_of(share: tl.tensor, steps: tl.tensor, longer_shares: tl.tensor) -> tl.tensor:
    """Where a share of K begins and ends. The first `longer_shares` have one step more."""
    begin = share * steps + tl.minimum(share, longer_shares)
    return begin, begin + steps + (share < longer_shares).to(tl.int32)


@triton.jit
def block_of(
    operand: tl.tensor, stride: tl.tensor, entry_offset: tl.tensor,
    origin: tl.tensor, size: tl.tensor, first: tl.tensor, k: tl.tensor,
    BLOCK: tl.constexpr, BLOCK_K: tl.constexpr, ALONG_K: tl.constexpr, K_LAST: tl.constexpr,
    TMA: tl.constexpr, NARROW: tl.constexpr = False,
) -> tl.tensor:  # fmt: skip
    """One step's block of an operand, with K as its last axis or its first."""
    if TMA:
        block = fetch(operand, entry_offset, origin, first, ALONG_K, K_LAST)
    else:
        own = operand + entry_offset
        block = load(own, stride, origin, size, first, k, BLOCK, BLOCK_K, ALONG_K, K_LAST, NARROW)
    return block
