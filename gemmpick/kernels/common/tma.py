"""Operands that arrive through the tensor memory accelerator."""

from typing import Any

import triton
import triton.language as tl

from gemmpick.core.problem import PANEL
from gemmpick.kernels.backends.launch import Matrix, Size
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.dense.family import Params


@triton.jit
def fetch(
    operand: tl.tensor,
    entry: tl.tensor,
    outer: tl.tensor,
    first: tl.tensor,
    ALONG_K: tl.constexpr,
    K_LAST: tl.constexpr,
) -> tl.tensor:
    """One step's block of an operand, with K as its last axis or its first."""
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
