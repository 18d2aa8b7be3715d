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
from gemmpick.kernels.dense.family import Params
from gemmpick.kernels.plan import Plan, Pointer


@triton.jit
def _await_cluster() -> None:
    """What any thread of the cluster stored before this, every thread can load after it."""
    tl.inline_asm_elementwise(
        "barrier.cluster.arrive.release; barrier.cluster.wait.acquire; mov.u32 $0, 0;",
        "=r", [], dtype=tl.int32, is_pure=False, pack=1,
    )  # fmt: skip


@triton.jit
def band_of_sums(
    total: tl.tensor, partials: tl.tensor, rows_left: tl.tensor,
    SPLITS: tl.constexpr, CLUSTERED: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """This block's band of the tile, summed over the cluster's blocks."""
    BLOCK_N: tl.constexpr = total.shape[1]
    AREA: tl.constexpr = total.shape[0] * BLOCK_N
    BAND: tl.constexpr = total.shape[0] // SPLITS
    share, columns = tl.program_id(1), tl.arange(0, BLOCK_N)[None, :]
    partials += tl.program_id(0) * (SPLITS * AREA)
    rows = tl.arange(0, total.shape[0])[:, None]
    tl.store(partials + (share * AREA + rows * BLOCK_N + columns), total, rows < rows_left)
    if CLUSTERED:
        _await_cluster()
    band = share * BAND + tl.arange(0, BAND)[:, None]
    sums = tl.zeros((BAND, BLOCK_N), tl.float32)
    for each in tl.static_range(SPLITS):
        cells = partials + (each * AREA + band * BLOCK_N + columns)
        sums += tl.load(cells, band < rows_left, other=0.0, cache_modifier=".cg")
    return sums


def cluster_plan(params: Params, call: Call, gpu: Gpu) -> Plan:
    """Its launch lacks a kernel that calls `band_of_sums`."""
    splits = 1 << (split_count(params, call, gpu).bit_length() - 1)  # bands are of equal height
    launch = tile_launch(params, call, gpu, splits)
    interpreted = triton.knobs.runtime.interpret
    arguments = launch.arguments | {
        "partials": Pointer(Slot.SCRATCH, "float32", FULL_ALIGNMENT),
        "SPLITS": splits,
        "CLUSTERED": not interpreted,
    }
    launch = launch._replace(kernel=None, arguments=arguments)
    scratch_bytes = 4 * launch.grid[0] * splits * params["block_m"] * params["block_n"]
    # The interpreter runs one block at a time, so only a second pass finds every partial sum.
    return Plan((launch, launch) if interpreted else (launch,), scratch_bytes)
