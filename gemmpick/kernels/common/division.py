"""Division by a number that the host knows.

The card has no integer divider. Its stand-in takes some forty dependent instructions, and a block
would wait for four of those before its first load.
"""

import triton
import triton.language as tl

from gemmpick.kernels.backends.launch import Stride


def reciprocal(divisor: int) -> Stride:
    """A multiplier in the low half and a shift in the high one."""
    shift = 31 + (divisor - 1).bit_length()
    return Stride(shift << 32 | -(-(1 << shift) // divisor))


@triton.jit
def divide(value: tl.tensor, by: tl.tensor) -> tl.tensor:
    """Exact from 0 to 2**31 - 1. `by` is a `reciprocal`."""
    by = by.to(tl.uint64)
    wide = tl.cast(value, tl.uint32).to(tl.uint64)
    return (wide * (by & 0xFFFFFFFF) >> (by >> 32)).to(tl.int32)


@triton.jit
def blocks_in(size: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """`tl.cdiv`, without its care for negative sizes."""
    return ((size + (BLOCK - 1)).to(tl.uint32) // BLOCK).to(tl.int32)
