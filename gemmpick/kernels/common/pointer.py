"""Operands that the threads load themselves, at any alignment."""

from typing import Any

import triton
import triton.language as tl

from gemmpick.kernels.backends.launch import Size
from gemmpick.kernels.common.call import Call


@triton.jit
def load(
    operand: tl.tensor, stride: tl.tensor, origin: tl.tensor, size: tl.tensor,
    first: tl.tensor, k: tl.tensor,
    BLOCK: tl.constexpr, BLOCK_K: tl.constexpr, ALONG_K: tl.constexpr, K_LAST: tl.constexpr,
    NARROW: tl.constexpr = False,
) -> tl.tensor:  # fmt: skip
    """One step's block of an operand, with K as its last axis or its first."""
    outer = tl.expand_dims(tl.arange(0, BLOCK), 1 if K_LAST else 0)
    inner = tl.expand_dims(tl.arange(0, BLOCK_K), 0 if K_LAST else 1)
    apart = stride
    if NARROW:  # adds zero, or each offset would be made before the loop and hold two registers
        apart += (first >> 30) * 16
    if ALONG_K:
        pointers = operand + origin.to(tl.int64) * stride + first + (outer * apart + inner)
    else:
        pointers = operand + origin + tl.cast(first, tl.int64) * stride + (inner * apart + outer)
    return tl.load(pointers, mask=(outer < size - origin) & (inner < k - first), other=0.0)


def pointer_arguments(call: Call) -> dict[str, Any]:
    problem, a, b, _ = call
    a_along_k, b_along_k = problem.layout[0] == "r", problem.layout[1] == "c"
    return {
        **a.arguments("a"),
        **b.arguments("b"),
        # A mask keeps wide loads only if the size along the rows is a known multiple.
        "m": Size(problem.m, 1 if a_along_k else a.vector),
        "n": Size(problem.n, 1 if b_along_k else b.vector),
        "k": Size(problem.k, max(a.vector if a_along_k else 1, b.vector if b_along_k else 1)),
    }
