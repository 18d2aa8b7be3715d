"""A TMA GEMM whose blocks stay resident, loading the next tile while they store the last."""

import triton
import triton.language as tl

from gemmpick.core.dtypes import FULL_ALIGNMENT
from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.launch import Launch, Size
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.common.division import blocks_in
from gemmpick.kernels.common.loads import fetch, tma_arguments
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
from gemmpick.kernels.common.tiles import Params, tiles
from gemmpick.kernels.dense.family import (
    OF_FP8,
    TMA_LOADS,
    TileGroup,
    is_triton_tile,
    tile_family,
)

_TILES = (
    tiles("128x256x64/3/8 128x128x64/5/4 64x256x64/4/4", tma=1, persistent=1, subtiles=1)
    + tiles("64x64x128/6/4 64x128x128/4/4 128x64x128/4/4", tma=1, persistent=1, subtiles=1)
    + tiles("128x128x64/6/4 128x256x64/4/8 256x128x64/4/8", tma=1, persistent=1, subtiles=2)
    + tiles("128x256x64/4/8", tma=1, persistent=1, subtiles=2, group_m=16)
    + tiles("128x128x64/3/4 128x128x32/5/4", tma=1, persistent=2, subtiles=2)
    + tiles("64x128x64/4/4 128x64x64/4/4", tma=1, persistent=2, subtiles=1)
    + tiles("64x64x64/4/4 64x128x32/4/4", tma=1, persistent=3, subtiles=1)
)
_FP8 = tiles("128x256x128/4/8", tma=1, persistent=1, subtiles=2) + tiles(
    "64x128x128/4/4", tma=1, persistent=2, subtiles=1
)


@triton.jit
def _write(
    values: tl.tensor, entry: tl.tensor, row: tl.tensor, column: tl.tensor,
    c: tl.tensor, c_row: tl.tensor, c_batch: tl.tensor, c_n: tl.tensor, m: tl.tensor,
    bias: tl.tensor, bias_n: tl.tensor, TMA_STORE: tl.constexpr,
) -> None:  # fmt: skip
    if bias is not None:
        values += load_bias(bias, bias_n, column + tl.arange(0, values.shape[1]))[None, :]
    if TMA_STORE:
        block = values.to(c.dtype).reshape(1, values.shape[0], values.shape[1])
        c.store([entry, row, column], block)
    else:
        store(values, c + entry * c_batch, c_row, row, column, m, c_n)


@triton.jit
def persistent_gemm(
    a: tl.tensor, b: tl.tensor, a_batch: tl.tensor, b_batch: tl.tensor,
    by_entry: tl.tensor, by_band: tl.tensor, by_last_height: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor, tiles: tl.tensor,
    c: tl.tensor, c_row: tl.tensor, c_batch: tl.tensor, c_n: tl.tensor,
    bias: tl.tensor, bias_n: tl.tensor,
    scale_a: tl.tensor, scale_b: tl.tensor, scale_step: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
    A_ALONG_K: tl.constexpr, B_ALONG_K: tl.constexpr,
    HALVES: tl.constexpr, TMA_STORE: tl.constexpr, OVERLAP: tl.constexpr,
    PRECISION: tl.constexpr, PROMOTE: tl.constexpr,
) -> None:  # fmt: skip
    blocks = tl.num_programs(0)
    # The stores count tiles on their own. Sharing the loads' counter would stall the pipeline.
    stored = tl.program_id(0) - blocks
    await_inputs(OVERLAP)
    for tile in tl.range(tl.program_id(0), tiles, blocks, flatten=True):
        entry, row, column = locate(
            tile, m, n, by_entry, by_band, by_last_height, BLOCK_M, BLOCK_N, GROUP_M
        )
        total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        for step in range(blocks_in(k, BLOCK_K)):
            of_a = fetch(a, entry * a_batch, row, step * BLOCK_K, A_ALONG_K, True)
            of_b = fetch(b, entry * b_batch, column, step * BLOCK_K, B_ALONG_K, False)
            total = tl.dot(of_a, of_b, total, PRECISION, max_num_imprecise_acc=PROMOTE)
        stored += blocks
        entry, row, column = locate(
            stored, m, n, by_entry, by_band, by_last_height, BLOCK_M, BLOCK_N, GROUP_M
        )
        if scale_a is not None:
            total *= load_scales(scale_a, scale_step, row + tl.arange(0, BLOCK_M), m)[:, None]
            total *= load_scales(scale_b, scale_step, column + tl.arange(0, BLOCK_N), n)[None, :]
        if HALVES:  # half the staging memory, which buys another stage
            total, last = total.reshape(BLOCK_M, 2, BLOCK_N // 2).permute(0, 2, 1).split()
        _write(total, entry, row, column, c, c_row, c_batch, c_n, m, bias, bias_n, TMA_STORE)
        if HALVES:
            column += BLOCK_N // 2
            _write(last, entry, row, column, c, c_row, c_batch, c_n, m, bias, bias_n, TMA_STORE)


def persistent_launch(params: Params, call: Call, gpu: Gpu) -> Launch:
    problem, c = call.problem, call.c
    tiles = tile_count(params, problem)
    # A TMA store runs on to the next 16 bytes, so rows must end there as well as start there.
    tma_store = c.pointer.alignment == FULL_ALIGNMENT
    arguments = tma_arguments(params, call) | output_arguments(call, gpu)
    arguments |= tile_arguments(params, call)
    arguments |= {"tiles": Size(tiles), "HALVES": params["subtiles"] == 2, "TMA_STORE": tma_store}
    if tma_store:
        block = params["block_m"], params["block_n"] // params["subtiles"]
        arguments["c"] = c.descriptor(problem.batch, block)
    if not problem.bias:
        arguments["bias"] = None  # here even an empty bias would be paid for on every tile
    grid = min(tiles, params["persistent"] * gpu.sms), 1
    return Launch(persistent_gemm, grid, arguments, params["warps"], params["stages"])


FAMILY = tile_family(
    "persistent_tma",
    lambda params, call, gpu: TritonPlan((persistent_launch(params, call, gpu),)),
    tiles("128x128x128/4/8", persistent=1, subtiles=1)
    + tiles("64x128x64/4/4", persistent=2, subtiles=2),
    TileGroup(_TILES, TMA_LOADS),
    TileGroup(_FP8, TMA_LOADS, OF_FP8),
    takes=is_triton_tile,
)
