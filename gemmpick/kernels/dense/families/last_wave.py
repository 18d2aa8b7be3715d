"""Whole tiles for the full waves, and K split only for the tiles of a part-empty last wave.

A second kernel adds up those tiles' float32 partial sums in a fixed order.
"""

import triton
import triton.language as tl

from gemmpick.core.dtypes import FULL_ALIGNMENT
from gemmpick.core.gpu import Gpu
from gemmpick.kernels.dense.call import Call, Slot
from gemmpick.kernels.dense.device.division import divide, reciprocal
from gemmpick.kernels.dense.device.gemm import tile_launch
from gemmpick.kernels.dense.device.steps import steps_of
from gemmpick.kernels.dense.device.tile import await_inputs, load_bias, locate, store, tile_count
from gemmpick.kernels.dense.device.tma import fetch
from gemmpick.kernels.dense.family import TMA_LOADS, Family, Params, instances, tiles
from gemmpick.kernels.plan import Launch, Plan, Pointer, Size, ceil_div

# `tail` is the most shares of a tile, and `fill` the blocks that an SM holds at once.
_TILES = tiles("128x256x64/4/8 256x128x64/4/8 128x128x64/6/8", tma=1, fill=1, tail=8)
_TILES += tiles("128x128x64/3/4", tma=1, fill=2, tail=8)
_LEAST_STEPS = 4  # of a share: a shorter one would not fill its pipeline
_BAND_CELLS = 1024  # that a block of the second kernel adds up


@triton.jit
def last_wave_gemm(
    a: tl.tensor, b: tl.tensor, a_batch: tl.tensor, b_batch: tl.tensor,
    by_entry: tl.tensor, by_band: tl.tensor, by_last_height: tl.tensor,
    m: tl.tensor, n: tl.tensor, whole_tiles: tl.tensor, whole_steps: tl.tensor,
    split_tiles: tl.tensor, by_split_tiles: tl.tensor, steps: tl.tensor, longer_shares: tl.tensor,
    partials: tl.tensor, bias_n: tl.tensor, bias: tl.tensor,
    c: tl.tensor, c_batch: tl.tensor, c_row: tl.tensor, c_n: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
    A_ALONG_K: tl.constexpr, B_ALONG_K: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    is_whole = tl.program_id(0) < whole_tiles
    piece = tl.maximum(tl.program_id(0) - whole_tiles, 0)
    share = divide(piece, by_split_tiles)
    tile = tl.program_id(0) - share * split_tiles
    entry, row, column = locate(
        tile, m, n, by_entry, by_band, by_last_height, BLOCK_M, BLOCK_N, GROUP_M
    )
    begin, end = steps_of(share, steps, longer_shares)
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    await_inputs(OVERLAP)
    for step in range(begin, tl.where(is_whole, whole_steps, end)):
        of_a = fetch(a, entry * a_batch, row, step * BLOCK_K, A_ALONG_K, True)
        of_b = fetch(b, entry * b_batch, column, step * BLOCK_K, B_ALONG_K, False)
        total = tl.dot(of_a, of_b, total)
    if is_whole:
        if bias_n > 0:
            total += load_bias(bias, bias_n, column + tl.arange(0, BLOCK_N))[None, :]
        store(total, c + entry * c_batch, c_row, row, column, m, c_n)
    else:
        rows = tl.arange(0, BLOCK_M)[:, None]
        cells = (piece * BLOCK_M + rows) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
        tl.store(partials + cells, total, rows < m - row)


@triton.jit
def add_last_wave(
    by_entry: tl.tensor, by_band: tl.tensor, by_last_height: tl.tensor,
    m: tl.tensor, n: tl.tensor, whole_tiles: tl.tensor, split_tiles: tl.tensor, splits: tl.tensor,
    partials: tl.tensor, bias_n: tl.tensor, bias: tl.tensor,
    c: tl.tensor, c_batch: tl.tensor, c_row: tl.tensor, c_n: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, GROUP_M: tl.constexpr,
    BAND: tl.constexpr, MOST_SPLITS: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    tile, first = tl.program_id(0), tl.program_id(1) * BAND
    entry, row, column = locate(
        whole_tiles + tile, m, n, by_entry, by_band, by_last_height, BLOCK_M, BLOCK_N, GROUP_M
    )
    rows, columns = first + tl.arange(0, BAND)[:, None], tl.arange(0, BLOCK_N)[None, :]
    sums = tl.zeros((BAND, BLOCK_N), tl.float32)
    await_inputs(OVERLAP)
    offsets = load_bias(bias, bias_n, column + columns)
    for share in tl.static_range(MOST_SPLITS):
        cells = ((share * split_tiles + tile) * BLOCK_M + rows) * BLOCK_N + columns
        sums += tl.load(partials + cells, (share < splits) & (rows < m - row), other=0.0)
    store(sums + offsets, c + entry * c_batch, c_row, row + first, column, m, c_n)


def plan(params: Params, call: Call, gpu: Gpu) -> Plan:
    block_m, block_n = params["block_m"], params["block_n"]
    count, wave = tile_count(params, call.problem), params["fill"] * gpu.sms
    steps, split_tiles = ceil_div(call.problem.k, params["block_k"]), count % wave
    splits = min(wave // (split_tiles or wave), params["tail"], steps // _LEAST_STEPS)
    if splits < 2:
        return Plan((tile_launch(params, call, gpu),))
    launch, band = tile_launch(params, call, gpu, splits), _BAND_CELLS // block_n
    arguments = launch.arguments | {
        "whole_tiles": Size(count - split_tiles),
        "whole_steps": Size(steps),
        "split_tiles": Size(split_tiles),
        "by_split_tiles": reciprocal(split_tiles),
        "splits": Size(splits),
        "partials": Pointer(Slot.SCRATCH, "float32", FULL_ALIGNMENT),
        "BAND": band,
        "MOST_SPLITS": params["tail"],
    }
    grid = count + (splits - 1) * split_tiles, 1
    launches = (
        launch._replace(kernel=last_wave_gemm, grid=grid, arguments=arguments),
        Launch(add_last_wave, (split_tiles, block_m // band), arguments, warps=4),
    )
    return Plan(launches, 4 * splits * split_tiles * block_m * block_n)


# Past a few waves, the last is too small a part of the time.
_BOUNDS = TMA_LOADS | {"m": (1, 8192), "k": (512, 2**30), "outputs": (1, 2**26)}
FAMILY = Family("last_wave", instances("last_wave", _TILES, _BOUNDS), plan)
