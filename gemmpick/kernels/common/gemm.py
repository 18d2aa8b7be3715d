"""A GEMM with one block for each tile of C, or for each tile and share of K."""

import triton
import triton.language as tl

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.launch import Launch, Size
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.common.loads import fetch, load, pointer_arguments, tma_arguments
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.kernels.common.tile import (
    await_inputs,
    load_bias,
    load_scales,
    locate,
    output_arguments,
    store,
    tile_arguments,
    tile_count,
)
from gemmpick.kernels.common.tiles import Params


@triton.jit
def _nearest_tf32(values: tl.tensor) -> tl.tensor:
    """Ties go to even. The sum could carry a NaN's bits into its sign, so NaN is set apart."""
    bits = values.to(tl.uint32, bitcast=True)
    bits = (bits + 0xFFF + (bits >> 13 & 1)) >> 13 << 13
    return tl.where(values == values, bits, 0x7FC00000).to(tl.float32, bitcast=True)


@triton.jit
def steps_of(share: tl.tensor, steps: tl.tensor, longer_shares: tl.tensor) -> tl.tensor:
    """Where a share of K begins and ends. The first `longer_shares` have one step more."""
    begin = share * steps + tl.minimum(share, longer_shares)
    return begin, begin + steps + (share < longer_shares).to(tl.int32)


@triton.jit
def tile_gemm(
    a: tl.tensor, b: tl.tensor, a_batch: tl.tensor, b_batch: tl.tensor,
    by_entry: tl.tensor, by_band: tl.tensor, by_last_height: tl.tensor,
    a_row: tl.tensor, b_row: tl.tensor, m: tl.tensor, n: tl.tensor, k: tl.tensor,
    steps: tl.tensor, longer_shares: tl.tensor,
    bias_n: tl.tensor, bias: tl.tensor,
    c: tl.tensor, c_batch: tl.tensor, c_row: tl.tensor, c_n: tl.tensor,
    scale_a: tl.tensor, scale_b: tl.tensor, scale_step: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
    A_ALONG_K: tl.constexpr, B_ALONG_K: tl.constexpr, TMA: tl.constexpr, PANELS: tl.constexpr,
    SWAP: tl.constexpr, OVERLAP: tl.constexpr, PRECISION: tl.constexpr, PROMOTE: tl.constexpr,
    A_NARROW: tl.constexpr, B_NARROW: tl.constexpr, TF32_MAPS: tl.constexpr,
) -> None:  # fmt: skip
    entry, row, column = locate(
        tl.program_id(0), m, n, by_entry, by_band, by_last_height, BLOCK_M, BLOCK_N, GROUP_M
    )
    # A share's steps are adjacent, so that no cache line is fetched by two blocks.
    share = tl.program_id(1)
    begin, end = steps_of(share, steps, longer_shares)
    columns = column + tl.arange(0, BLOCK_N)
    total = tl.zeros((BLOCK_N, BLOCK_M) if SWAP else (BLOCK_M, BLOCK_N), tl.float32)
    await_inputs(OVERLAP)
    # Loading these early hides their latency, where there are registers to hold them.
    EARLY: tl.constexpr = (SWAP or BLOCK_N <= 64) and not (A_NARROW or B_NARROW)
    if EARLY:
        offsets = load_bias(bias, bias_n, columns)
    if scale_a is not None:
        row_scales = load_scales(scale_a, scale_step, row + tl.arange(0, BLOCK_M), m)
        if EARLY:
            column_scales = load_scales(scale_b, scale_step, columns, n)
    for step in range(begin, end):
        first = step * BLOCK_K
        if TMA:
            of_a = fetch(a, entry * a_batch, row, first, A_ALONG_K, not SWAP)
            if PANELS:
                of_b = fetch(b, step, column, 0, B_ALONG_K, SWAP)
            else:
                of_b = fetch(b, entry * b_batch, column, first, B_ALONG_K, SWAP)
        else:
            own_a, own_b = a + entry * a_batch, b + entry * b_batch
            of_b = load(
                own_b, b_row, column, n, first, k, BLOCK_N, BLOCK_K, B_ALONG_K, SWAP, B_NARROW
            )
            of_a = load(
                own_a, a_row, row, m, first, k, BLOCK_M, BLOCK_K, A_ALONG_K, not SWAP, A_NARROW
            )
        if PRECISION == "tf32" and not TF32_MAPS:  # the matrix unit truncates, and cuBLAS rounds
            of_a, of_b = _nearest_tf32(of_a), _nearest_tf32(of_b)
        left = of_b if SWAP else of_a
        right = of_a if SWAP else of_b
        total = tl.dot(left, right, total, PRECISION, max_num_imprecise_acc=PROMOTE)
    if SWAP:
        total = tl.trans(total)
    if scale_a is not None:
        if not EARLY:
            column_scales = load_scales(scale_b, scale_step, columns, n)
        total = total * row_scales[:, None] * column_scales[None, :]
    if EARLY:
        total += offsets[None, :]
    elif bias_n > 0:
        total += load_bias(bias, bias_n, columns)[None, :]
    store(total, c + (entry * tl.num_programs(1) + share) * c_batch, c_row, row, column, m, c_n)


def tile_launch(params: Params, call: Call, gpu: Gpu, splits: int = 1) -> Launch:
    problem, tma = call.problem, bool(params.get("tma"))
    steps, longer_shares = divmod(ceil_div(problem.k, params["block_k"]), splits)
    arguments = {
        **(tma_arguments(params, call) if tma else pointer_arguments(call)),
        **output_arguments(call, gpu),
        **tile_arguments(params, call),
        "steps": Size(steps),
        "longer_shares": Size(longer_shares),
        "A_NARROW": not tma and call.a.pointer.alignment < 4,
        "B_NARROW": not tma and call.b.pointer.alignment < 4,
        "TMA": tma,
        "TF32_MAPS": tma and problem.variant.tf32,  # TMA rounds as it copies
        "PANELS": problem.variant.preshuffled,
        "SWAP": bool(params.get("swap")),
    }
    grid = tile_count(params, problem), splits
    return Launch(tile_gemm, grid, arguments, params["warps"], params["stages"])
