"""Loading the operands: by the threads themselves at any alignment, or through TMA."""

from typing import Any

import triton
import triton.language as tl

from gemmpick.core.problem import PANEL
from gemmpick.kernels.backends.launch import Matrix, Size
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.common.tiles import Params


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


@triton.jit
def fetch(
    operand: tl.tensor,
    entry: tl.tensor,
    outer: tl.tensor,
    first: tl.tensor,
    ALONG_K: tl.constexpr,
    K_LAST: tl.constexpr,
) -> tl.tensor:
    """As `load`, through the tensor memory accelerator."""
    block = operand.load([entry, outer, first] if ALONG_K else [entry, first, outer])
    block = block.reshape(block.shape[1], block.shape[2])
    if ALONG_K != K_LAST:
        block = tl.trans(block)
    return block


def tma_arguments(params: Params, call: Call) -> dict[str, Any]:
    """Here `a_batch` and `b_batch` count entries, and are 0 for a matrix that the batch shares."""
    problem = call.problem
    m, n, k, _ = problem.sizes
    arguments: dict[str, Any] = {"m": Size(m), "n": Size(n), "k": Size(k)}
    for name, matrix, outer, along_k in (
        ("a", call.a, params["block_m"], problem.layout[0] == "r"),
        ("b", call.b, params["block_n"], problem.layout[1] == "c"),
    ):
        block = (outer, params["block_k"]) if along_k else (params["block_k"], outer)
        arguments[name] = matrix.descriptor(problem.batch, block)
        arguments[f"{name}_row"] = None
        arguments[f"{name}_batch"] = Size(1 if matrix.batch_stride else 0)
    if problem.variant.preshuffled:
        panels = Matrix(call.b.pointer, n, PANEL, row_stride=PANEL, batch_stride=n * PANEL)
        arguments["b"] = panels.descriptor(k // PANEL, (params["block_n"], PANEL))
    return arguments
