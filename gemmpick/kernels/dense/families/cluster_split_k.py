"""Deterministic split-K in one launch: the blocks that share a tile form a cluster.

Each block stores its partial sums in scratch, waits at the cluster's barrier, and adds up a band
of the tile's rows in a fixed order. The card runs a cluster's blocks at the same time and keeps
the barrier itself. So no block waits for one that has not started, no counter has to start at
zero, and every word of scratch that is read was written by the same launch.
"""

import triton
import triton.language as tl

from gemmpick.core.dtypes import FULL_ALIGNMENT
from gemmpick.core.gpu import Gpu
from gemmpick.kernels.dense.call import Call, Slot
from gemmpick.kernels.dense.device.gemm import tile_launch
from gemmpick.kernels.dense.device.split import split_count
from gemmpick.kernels.dense.device.steps import block_of, steps_of
from gemmpick.kernels.dense.device.tile import await_inputs, load_bias, load_scales, locate, store
from gemmpick.kernels.dense.family import FP8, TMA_LOADS, Family, Params, instances, tiles
from gemmpick.kernels.plan import Plan, Pointer

# Eight blocks is the largest cluster that every card with clusters takes. A cluster needs all its
# SMs from one group of 16 or 18, so every tile here leaves room for a second block on an SM.
_SPLIT = {"split_k": 8, "fill": 2, "cluster": 1}
_ANY_ALIGNMENT = tiles("32x32x64/3/4 16x16x128/3/4", **_SPLIT)
_TMA = tiles("16x64x128/5/4 32x64x128/4/4", tma=1, swap=1, **_SPLIT)
_TMA += tiles("64x32x128/4/4 64x64x64/6/4", tma=1, **_SPLIT)
_FP8 = tiles("16x64x128/10/4 32x64x128/8/4", tma=1, swap=1, **_SPLIT)
_FP8 += tiles("64x64x128/6/4", tma=1, **_SPLIT)


@triton.jit
def _await_cluster() -> None:
    """What any thread of the cluster stored before this, every thread can load after it."""
    tl.inline_asm_elementwise(
        "barrier.cluster.arrive.release; barrier.cluster.wait.acquire; mov.u32 $0, 0;",
        "=r", [], dtype=tl.int32, is_pure=False, pack=1,
    )  # fmt: skip


@triton.jit
def cluster_split_k_gemm(
    a: tl.tensor, b: tl.tensor, a_batch: tl.tensor, b_batch: tl.tensor,
    by_entry: tl.tensor, by_band: tl.tensor, by_last_height: tl.tensor,
    a_row: tl.tensor, b_row: tl.tensor, m: tl.tensor, n: tl.tensor, k: tl.tensor,
    steps: tl.tensor, longer_shares: tl.tensor, partials: tl.tensor,
    bias_n: tl.tensor, bias: tl.tensor,
    c: tl.tensor, c_batch: tl.tensor, c_row: tl.tensor, c_n: tl.tensor,
    scale_a: tl.tensor, scale_b: tl.tensor, scale_step: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
    A_ALONG_K: tl.constexpr, B_ALONG_K: tl.constexpr, TMA: tl.constexpr, SWAP: tl.constexpr,
    A_NARROW: tl.constexpr, B_NARROW: tl.constexpr, PROMOTE: tl.constexpr,
    SPLITS: tl.constexpr, CLUSTERED: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    AREA: tl.constexpr = BLOCK_M * BLOCK_N
    BAND: tl.constexpr = BLOCK_M // SPLITS
    tile, share = tl.program_id(0), tl.program_id(1)
    entry, row, column = locate(
        tile, m, n, by_entry, by_band, by_last_height, BLOCK_M, BLOCK_N, GROUP_M
    )
    begin, end = steps_of(share, steps, longer_shares)
    columns, band = tl.arange(0, BLOCK_N)[None, :], share * BAND + tl.arange(0, BAND)[:, None]
    total = tl.zeros((BLOCK_N, BLOCK_M) if SWAP else (BLOCK_M, BLOCK_N), tl.float32)
    await_inputs(OVERLAP)
    offsets = load_bias(bias, bias_n, column + columns)
    if scale_a is not None:
        row_scales = load_scales(scale_a, scale_step, row + band, m)
        column_scales = load_scales(scale_b, scale_step, column + columns, n)
    for step in range(begin, end):
        of_b = block_of(
            b, b_row, entry * b_batch, column, n, step * BLOCK_K, k,
            BLOCK_N, BLOCK_K, B_ALONG_K, SWAP, TMA, B_NARROW,
        )  # fmt: skip
        of_a = block_of(
            a, a_row, entry * a_batch, row, m, step * BLOCK_K, k,
            BLOCK_M, BLOCK_K, A_ALONG_K, not SWAP, TMA, A_NARROW,
        )  # fmt: skip
        left = of_b if SWAP else of_a
        right = of_a if SWAP else of_b
        total = tl.dot(left, right, total, max_num_imprecise_acc=PROMOTE)
    if SWAP:
        total = tl.trans(total)
    partials += tile * (SPLITS * AREA)
    rows = tl.arange(0, BLOCK_M)[:, None]
    tl.store(partials + (share * AREA + rows * BLOCK_N + columns), total, rows < m - row)
    if CLUSTERED:
        _await_cluster()
    sums = tl.zeros((BAND, BLOCK_N), tl.float32)
    for each in tl.static_range(SPLITS):
        cells = partials + (each * AREA + band * BLOCK_N + columns)
        sums += tl.load(cells, band < m - row, other=0.0, cache_modifier=".cg")
    if scale_a is not None:
        sums = sums * row_scales * column_scales
    store(sums + offsets, c + entry * c_batch, c_row, row + share * BAND, column, m, c_n)


def plan(params: Params, call: Call, gpu: Gpu) -> Plan:
    splits = 1 << (split_count(params, call, gpu).bit_length() - 1)  # bands are of equal height
    launch = tile_launch(params, call, gpu, splits)
    interpreted = triton.knobs.runtime.interpret
    arguments = launch.arguments | {
        "partials": Pointer(Slot.SCRATCH, "float32", FULL_ALIGNMENT),
        "SPLITS": splits,
        "CLUSTERED": not interpreted,
    }
    launch = launch._replace(kernel=cluster_split_k_gemm, arguments=arguments)
    scratch_bytes = 4 * launch.grid[0] * splits * params["block_m"] * params["block_n"]
    # The interpreter runs one block at a time, so only a second pass finds every partial sum.
    return Plan((launch, launch) if interpreted else (launch,), scratch_bytes)


# Scratch holds whole tiles, so the number of tiles is bounded as well as the outputs.
_FEW_TILES = {"m": (1, 256), "batch": (1, 128), "n": (1, 2**14)}

FAMILY = Family(
    "cluster_split_k",
    instances("cluster_split_k", _ANY_ALIGNMENT, _FEW_TILES)
    + instances("cluster_split_k", _TMA, _FEW_TILES | TMA_LOADS)
    + instances("cluster_split_k", _FP8, _FEW_TILES | TMA_LOADS, FP8),
    plan,
)
