"""A GEMM whose operands arrive through the tensor memory accelerator, one block for each tile."""

from typing import Any

import triton
import triton.language as tl

from gemmpick.kernels.device.tile import (
    await_inputs,
    load_bias,
    load_scales,
    locate,
    output_arguments,
    share_of_k,
    store,
    tile_arguments,
    tile_count,
)
from gemmpick.kernels.family import Params
from gemmpick.kernels.plan import Call, Launch, Size
from gemmpick.problem import Gpu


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


@triton.jit
def tma_gemm(
    a: tl.tensor, a_step: tl.tensor, b: tl.tensor, b_step: tl.tensor,
    c: tl.tensor, c_row: tl.tensor, c_batch: tl.tensor, c_n: tl.tensor,
    bias: tl.tensor, bias_n: tl.tensor,
    scale_a: tl.tensor, scale_b: tl.tensor, scale_step: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
    A_ALONG_K: tl.constexpr, B_ALONG_K: tl.constexpr, SWAP: tl.constexpr, OVERLAP: tl.constexpr,
    PRECISION: tl.constexpr, PROMOTE: tl.constexpr,
) -> None:  # fmt: skip
    entry, row, column = locate(tl.program_id(0), m, n, BLOCK_M, BLOCK_N, GROUP_M)
    begin, end = share_of_k(k, BLOCK_K)
    rows = row + tl.arange(0, BLOCK_M)
    columns = column + tl.arange(0, BLOCK_N)
    total = tl.zeros((BLOCK_N, BLOCK_M) if SWAP else (BLOCK_M, BLOCK_N), tl.float32)
    await_inputs(OVERLAP)
    # Loading these early hides their latency, where there are registers to hold them.
    EARLY: tl.constexpr = SWAP or BLOCK_N <= 64
    if EARLY:
        offsets = load_bias(bias, bias_n, columns)
    if scale_a is not None:
        row_scales = load_scales(scale_a, scale_step, rows, m)
        if EARLY:
            column_scales = load_scales(scale_b, scale_step, columns, n)
    for step in range(begin, end):
        first = step * BLOCK_K
        of_a = fetch(a, entry * a_step, row, first, A_ALONG_K, not SWAP)
        of_b = fetch(b, entry * b_step, column, first, B_ALONG_K, SWAP)
        left = of_b if SWAP else of_a
        right = of_a if SWAP else of_b
        total = tl.dot(left, right, total, PRECISION, max_num_imprecise_acc=PROMOTE)
    if not EARLY:
        offsets = load_bias(bias, bias_n, columns)
    if SWAP:
        total = tl.trans(total)
    if scale_a is not None:
        if not EARLY:
            column_scales = load_scales(scale_b, scale_step, columns, n)
        total = total * row_scales[:, None] * column_scales[None, :]
    c += (entry * tl.num_programs(1) + tl.program_id(1)) * c_batch
    store(total + offsets[None, :], c, c_row, rows, columns, m, c_n)


def tma_arguments(params: Params, call: Call, gpu: Gpu) -> dict[str, Any]:
    problem = call.problem
    arguments = output_arguments(call, gpu) | tile_arguments(params, call)
    for name, matrix, block in (("a", call.a, "block_m"), ("b", call.b, "block_n")):
        outer, inner = params[block], params["block_k"]
        along_k = arguments[f"{name.upper()}_ALONG_K"]
        shape = (outer, inner) if along_k else (inner, outer)
        arguments[name] = matrix.descriptor(problem.batch, shape)
        arguments[f"{name}_step"] = Size(1 if matrix.batch_stride else 0)
    return arguments | {"m": Size(problem.m), "n": Size(problem.n), "k": Size(problem.k)}


def tma_launch(params: Params, call: Call, gpu: Gpu, splits: int = 1) -> Launch:
    arguments = tma_arguments(params, call, gpu) | {"SWAP": bool(params.get("swap"))}
    grid = tile_count(params, call.problem), splits
    return Launch(tma_gemm, grid, arguments, params["warps"], params["stages"])
