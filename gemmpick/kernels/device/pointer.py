"""A GEMM whose threads load the operands themselves, at any alignment."""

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
def _load(
    base: tl.tensor,
    row: tl.tensor,
    outer: tl.tensor,
    size: tl.tensor,
    inner: tl.tensor,
    first: tl.tensor,
    k: tl.tensor,
    ALONG_K: tl.constexpr,
) -> tl.tensor:
    if ALONG_K:
        pointers = base + (outer * row + inner) + first
    else:
        pointers = base + (inner * row + outer) + first * row
    return tl.load(pointers, mask=(outer < size) & (inner < k - first), other=0.0)


@triton.jit
def pointer_gemm(
    a: tl.tensor, a_row: tl.tensor, a_batch: tl.tensor,
    b: tl.tensor, b_row: tl.tensor, b_batch: tl.tensor,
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
    inner = tl.arange(0, BLOCK_K)
    a += entry * a_batch
    b += entry * b_batch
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
        if SWAP:
            left = _load(b, b_row, columns[:, None], n, inner[None, :], first, k, B_ALONG_K)
            right = _load(a, a_row, rows[None, :], m, inner[:, None], first, k, A_ALONG_K)
        else:
            left = _load(a, a_row, rows[:, None], m, inner[None, :], first, k, A_ALONG_K)
            right = _load(b, b_row, columns[None, :], n, inner[:, None], first, k, B_ALONG_K)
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


def pointer_launch(params: Params, call: Call, gpu: Gpu, splits: int = 1) -> Launch:
    problem, a, b, _ = call
    a_along_k, b_along_k = problem.layout[0] == "r", problem.layout[1] == "c"
    arguments = {
        **a.arguments("a"),
        **b.arguments("b"),
        **output_arguments(call, gpu),
        **tile_arguments(params, call),
        # A mask keeps wide loads only if the size along the rows is a known multiple.
        "m": Size(problem.m, 1 if a_along_k else a.vector),
        "n": Size(problem.n, 1 if b_along_k else b.vector),
        "k": Size(problem.k, max(a.vector if a_along_k else 1, b.vector if b_along_k else 1)),
        "SWAP": bool(params.get("swap")),
    }
    grid = tile_count(params, problem), splits
    return Launch(pointer_gemm, grid, arguments, params["warps"], params["stages"])
