"""Deterministic split-K in one launch, through the shared memory of a cluster.

The blocks that share a tile form a cluster, and the first adds up the others' partial sums in a
fixed order. The card runs a cluster's blocks at the same time and keeps their barrier itself. So no
block waits for one that has not started, and nothing outlives the launch.
"""

from functools import cache

import triton
import triton.language as tl

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.dense.call import Call
from gemmpick.kernels.dense.device.gemm import tile_launch
from gemmpick.kernels.dense.device.split import split_count
from gemmpick.kernels.dense.device.steps import block_of, steps_of
from gemmpick.kernels.dense.device.tile import await_inputs, load_bias, load_scales, locate, store
from gemmpick.kernels.dense.family import (
    FP8,
    TMA_LOADS,
    WIDE_LOADS,
    Family,
    Params,
    instances,
    tiles,
)
from gemmpick.kernels.plan import Plan

_MOST_BLOCKS = 8  # the largest cluster that every card with clusters takes


# Triton has no name for another block's memory, so this is PTX. The first block's pipeline, which is
# free once all have met, takes a barrier and then the others' tiles. A thread has the same cells in
# every block. `st.async` needs no fence, where a plain store would wait for all of the card's memory.
_CLUSTER_SUM = """{{
.reg .b32 rank, blocks, thread, arrival, cells, bytes;
.reg .f32 part<4>;
.reg .pred is_first, prepares, again;
mov.u32 rank, %cluster_ctarank; mov.u32 blocks, %cluster_nctarank; mov.u32 thread, %tid.x;
mov.u32 arrival, global_smem; mad.lo.u32 cells, thread, 16, arrival;
setp.eq.u32 is_first, rank, 0; setp.eq.and.u32 prepares, thread, 0, is_first;
mad.lo.s32 bytes, blocks, {tile_bytes}, -{tile_bytes};
{copies}
bar.sync 0;
@prepares mbarrier.init.shared::cta.b64 [arrival], 1;
@prepares mbarrier.arrive.expect_tx.shared::cta.b64 _, [arrival], bytes;
fence.mbarrier_init.release.cluster;
barrier.cluster.arrive.relaxed; barrier.cluster.wait;
@is_first bra.uni WAIT;
mad.lo.u32 cells, rank, {tile_bytes}, cells; sub.u32 cells, cells, {tile_bytes};
mapa.shared::cluster.u32 cells, cells, 0; mapa.shared::cluster.u32 arrival, arrival, 0;
{sends}
bra.uni DONE;
WAIT:
mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 again, [arrival], 0;
@!again bra WAIT;
ADD:
{additions}
add.u32 cells, cells, {tile_bytes}; sub.u32 bytes, bytes, {tile_bytes};
setp.gt.s32 again, bytes, 0;
@again bra.uni ADD;
bar.sync 0;
@prepares mbarrier.inval.shared::cta.b64 [arrival];
DONE:
barrier.cluster.arrive.relaxed; barrier.cluster.wait;
}}"""
_SEND = "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
_BARRIER_BYTES = 128


@cache
def _cluster_sum(values: int, threads: int) -> str:
    """For a thread with so many `values`, which are the operands after as many results."""
    sends, additions = [], []
    for first in range(0, values, 4):
        cells = f"[cells + {_BARRIER_BYTES + 4 * first * threads}]"
        four = [f"${first + each}" for each in range(4)]
        sends.append(f"{_SEND} {cells}, {{{', '.join(four)}}}, [arrival];")
        additions.append(f"ld.shared.v4.f32 {{part0, part1, part2, part3}}, {cells};")
        additions += [f"add.f32 {value}, {value}, part{at};" for at, value in enumerate(four)]
    return _CLUSTER_SUM.format(
        tile_bytes=4 * values * threads,
        copies=" ".join(f"mov.f32 ${at}, ${values + at};" for at in range(values)),
        sends="\n".join(sends),
        additions="\n".join(additions),
    )


@triton.jit
def shared_split_k_gemm(
    a: tl.tensor, b: tl.tensor, a_batch: tl.tensor, b_batch: tl.tensor,
    by_entry: tl.tensor, by_band: tl.tensor, by_last_height: tl.tensor,
    a_row: tl.tensor, b_row: tl.tensor, m: tl.tensor, n: tl.tensor, k: tl.tensor,
    steps: tl.tensor, longer_shares: tl.tensor, bias_n: tl.tensor, bias: tl.tensor,
    c: tl.tensor, c_batch: tl.tensor, c_row: tl.tensor, c_n: tl.tensor,
    scale_a: tl.tensor, scale_b: tl.tensor, scale_step: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
    A_ALONG_K: tl.constexpr, B_ALONG_K: tl.constexpr, TMA: tl.constexpr, SWAP: tl.constexpr,
    PROMOTE: tl.constexpr, SUM: tl.constexpr, OPERANDS: tl.constexpr, VALUES: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    share = tl.program_id(1)
    entry, row, column = locate(
        tl.program_id(0), m, n, by_entry, by_band, by_last_height, BLOCK_M, BLOCK_N, GROUP_M
    )
    begin, end = steps_of(share, steps, longer_shares)
    columns = column + tl.arange(0, BLOCK_N)
    total = tl.zeros((BLOCK_N, BLOCK_M) if SWAP else (BLOCK_M, BLOCK_N), tl.float32)
    await_inputs(OVERLAP)
    offsets = load_bias(bias, bias_n, columns)
    if scale_a is not None:
        row_scales = load_scales(scale_a, scale_step, row + tl.arange(0, BLOCK_M), m)
        column_scales = load_scales(scale_b, scale_step, columns, n)
    for step in range(begin, end):
        first = step * BLOCK_K
        of_b = block_of(
            b, b_row, entry * b_batch, column, n, first, k, BLOCK_N, BLOCK_K, B_ALONG_K, SWAP, TMA
        )
        of_a = block_of(
            a, a_row, entry * a_batch, row, m, first, k, BLOCK_M, BLOCK_K, A_ALONG_K, not SWAP, TMA
        )
        left = of_b if SWAP else of_a
        right = of_a if SWAP else of_b
        total = tl.dot(left, right, total, max_num_imprecise_acc=PROMOTE)
    total = tl.inline_asm_elementwise(SUM, OPERANDS, [total], tl.float32, False, VALUES)
    if SWAP:
        total = tl.trans(total)
    if scale_a is not None:
        total = total * row_scales[:, None] * column_scales[None, :]
    rows_kept = tl.where(share == 0, m, 0)
    store(total + offsets[None, :], c + entry * c_batch, c_row, row, column, rows_kept, c_n)


def plan(params: Params, call: Call, gpu: Gpu) -> Plan:
    launch = tile_launch(params, call, gpu, split_count(params, call, gpu))
    threads = 32 * params["warps"]
    values = params["block_m"] * params["block_n"] // threads
    arguments = launch.arguments | {
        "SUM": _cluster_sum(values, threads),
        "OPERANDS": ",".join(["=f"] * values + ["f"] * values),
        "VALUES": values,
        "CLUSTERED": True,
    }
    return Plan((launch._replace(kernel=shared_split_k_gemm, arguments=arguments),))


_ONE, _TWO = ({"split_k": _MOST_BLOCKS, "fill": fill, "cluster": 1} for fill in (1, 2))
_PAIR, _FOUR = _ONE | {"split_k": 2}, _TWO | {"split_k": 4}
_LOADS = tiles("32x32x128/4/4 64x16x128/4/4", **_TWO) + tiles("16x64x128/4/4", swap=1, **_TWO)
_TMA = tiles("16x64x128/5/4 32x64x128/4/4", tma=1, swap=1, **_TWO)
_TMA += tiles("16x64x128/8/4 32x64x128/8/4", tma=1, swap=1, **_ONE)
_TMA += tiles("64x32x128/4/4", tma=1, **_TWO) + tiles("64x64x64/6/4", tma=1, **_FOUR)
_TMA += tiles("64x64x128/6/4 64x32x128/8/4", tma=1, **_ONE)
_TMA += tiles("128x64x64/8/8 128x128x64/6/8", tma=1, **_PAIR)
_FP8 = tiles("16x64x256/5/4 32x64x256/4/4", tma=1, swap=1, **_TWO)
_FP8 += tiles("16x64x256/8/4", tma=1, swap=1, **_ONE)
_FP8 += tiles("64x64x128/6/4", tma=1, **_FOUR) + tiles("64x64x256/6/4", tma=1, **_ONE)
_FP8 += tiles("128x64x128/8/8 128x128x128/6/8", tma=1, **_PAIR)
_FEW_TILES = {"m": (1, 1024)}

FAMILY = Family(
    "shared_split_k",
    instances("shared_split_k", _LOADS, _FEW_TILES | WIDE_LOADS)
    + instances("shared_split_k", _TMA, _FEW_TILES | TMA_LOADS)
    + instances("shared_split_k", _FP8, _FEW_TILES | TMA_LOADS, FP8),
    plan,
    is_available=lambda: not triton.knobs.runtime.interpret,
)
