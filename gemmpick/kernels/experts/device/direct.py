"""For up to some hundred tokens: a grouped GEMM whose blocks find their rows in the router's ids.

No sort runs ahead of it. So it knows its first tile while the kernel before it still runs, and asks
for that tile's weights.
"""

import triton
import triton.language as tl

from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.launch import Launch, Pointer, Size
from gemmpick.kernels.common.division import blocks_in, divide, reciprocal
from gemmpick.kernels.common.rounding import round_up
from gemmpick.kernels.common.tile import await_inputs
from gemmpick.kernels.common.tiles import Params
from gemmpick.kernels.experts.device.inputs import OFFSETS, PLACES, id_arguments, load_ids
from gemmpick.kernels.experts.device.prefetching import prefetch, spread_lanes
from gemmpick.kernels.experts.device.sorting import histogram, histogram_lanes
from gemmpick.kernels.experts.operands import ExpertsForm
from gemmpick.kernels.experts.problem import DOWN, ExpertsGemm
from gemmpick.kernels.grouped.device.gemm import rows_of
from gemmpick.kernels.grouped.device.schedule import most_row_tiles, place_in
from gemmpick.kernels.grouped.device.tile import (
    channels_of,
    column_tiles,
    finish,
    multiply,
    tile_arguments,
    write_rows,
)
from gemmpick.kernels.grouped.product import GroupedProduct

MOST_DIRECT_PAIRS = 2560  # every block reads them all. A mark has 16 bits for their count.
_FEW_PAIRS, _MANY_PAIRS = 128, 512  # that a block reads at once
_PREFETCHED_BYTES = 2**24  # in all: a third of L2, and about 5 µs of reading
_PREFETCHING_BLOCKS = 4  # for each SM. Later ones start when memory is busy already.
_LINE_BYTES = 128


@triton.jit
def _survey(
    routing: tl.tensor, places: tl.tensor, offsets: tl.tensor,
    BLOCK_M: tl.constexpr, LANES: tl.constexpr, CHUNK: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """A mark for each expert, and the rows of tiles in all. Stores what no tile would.

    From its top, a mark has 16 bits each of: the first row of tiles, first row, rows and expert.
    """
    source, pairs, experts = routing
    every, is_first = tl.arange(0, LANES), tl.program_id(0) == 0
    sizes = tl.zeros((LANES,), tl.int32)
    for first in range(0, pairs, CHUNK):
        at = first + tl.arange(0, CHUNK)
        ids = load_ids(source, at, pairs, experts, ".cg")  # L1 may hold an earlier call's
        sizes += histogram(ids, experts, LANES)
        if places is not None:
            tl.store(places + at, -1, is_first & (at < pairs) & (ids == experts))
    tiles = blocks_in(sizes, BLOCK_M)
    both = tiles << 16 | sizes
    ends = tl.cumsum(both, 0)
    if offsets is not None:
        tl.store(offsets + every, ends & 0xFFFF, is_first & (every < experts))
    return (ends - both).to(tl.int64) << 32 | (sizes << 16 | every), tl.sum(tiles)


@triton.jit
def _locate(
    tile: tl.tensor, marks: tl.tensor, column_tiles: tl.tensor, by_column_tiles: tl.tensor,
    BLOCK_M: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """The expert, where its rows start and end, the tile's first row, and its place along it."""
    mark = tl.max(tl.where(marks >> 48 <= divide(tile, by_column_tiles), marks, 0))
    high, low = (mark >> 32).to(tl.int32), mark.to(tl.int32)
    start, size = high & 0xFFFF, low >> 16
    tile -= (high >> 16) * column_tiles
    row, across = place_in(tile, size, column_tiles, by_column_tiles, BLOCK_M)
    return low & 0xFFFF, start, start + size, start + row, across


@triton.jit
def _sort_own_pairs(
    routing: tl.tensor, place: tl.tensor, places: tl.tensor, tokens: tl.tensor,
    by_top_k: tl.tensor, BLOCK_M: tl.constexpr, CHUNK: tl.constexpr,
) -> None:  # fmt: skip
    """Stores the token of each of the tile's rows. The tiles beside it store the same values."""
    source, pairs, experts = routing
    expert, start, _, row, across = place
    for first in range(0, pairs, CHUNK):
        at = first + tl.arange(0, CHUNK)
        is_own = load_ids(source, at, pairs, experts) == expert
        rows = start + tl.cumsum(is_own.to(tl.int32), 0) - 1
        in_tile = is_own & (rows >= row) & (rows < row + BLOCK_M)
        tl.store(tokens + rows, divide(at, by_top_k), in_tile)
        tl.store(places + at, rows, in_tile & (across == 0))
        start += tl.sum(is_own.to(tl.int32))
    tl.debug_barrier()  # other threads load them


@triton.jit
def direct_gemm(
    a: tl.tensor, a_row: tl.tensor, b: tl.tensor, b_row: tl.tensor, b_batch: tl.tensor,
    c: tl.tensor, c_row: tl.tensor, bias: tl.tensor, n: tl.tensor, k: tl.tensor,
    ids64: tl.tensor, ids32: tl.tensor, ids_are_wide: tl.tensor, pairs: tl.tensor,
    experts: tl.tensor, places: tl.tensor, offsets: tl.tensor, tokens: tl.tensor,
    by_top_k: tl.tensor, column_tiles: tl.tensor, by_column_tiles: tl.tensor,
    scale_a: tl.tensor, scale_a_step: tl.tensor,
    scale_b: tl.tensor, scale_b_batch: tl.tensor, scale_b_row: tl.tensor, scale_b_step: tl.tensor,
    b_start: tl.tensor, prefetching_blocks: tl.tensor, prefetched_k: tl.tensor,
    TILING: tl.constexpr, BLOCK_M: tl.constexpr, LANES: tl.constexpr, CHUNK: tl.constexpr,
    THREADS: tl.constexpr, IDS_ARE_READY: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    routing = (ids64, ids32, ids_are_wide), pairs, experts
    weights = b, b_row, b_batch, n, k
    scales = scale_a, scale_a_step, scale_b, scale_b_batch, scale_b_row, scale_b_step
    block, blocks = tl.program_id(0), tl.num_programs(0)
    if not IDS_ARE_READY:
        await_inputs(OVERLAP)
    marks, row_tiles = _survey(routing, places, offsets, BLOCK_M, LANES, CHUNK)
    tiles = row_tiles * column_tiles
    if OVERLAP and block < tl.minimum(tiles, prefetching_blocks):
        own = _locate(block, marks, column_tiles, by_column_tiles, BLOCK_M)
        lanes = spread_lanes(THREADS)
        channels, columns = channels_of(lanes, own[4] * TILING.width, n, TILING)
        wanted = (lanes < TILING.block_n) & (columns < n)
        prefetch(b_start + own[0] * b_batch, b_row, channels, prefetched_k, wanted)
    if IDS_ARE_READY:
        await_inputs(OVERLAP)
    for tile in tl.range(block, tiles, blocks, num_stages=1, disable_licm=True):
        place = _locate(tile, marks, column_tiles, by_column_tiles, BLOCK_M)
        expert, _start, end, row, across = place
        if tokens is not None:
            _sort_own_pairs(routing, place, places, tokens, by_top_k, BLOCK_M, CHUNK)
        column = across * TILING.width
        a_rows, present = rows_of(row, end, tokens, BLOCK_M)
        c_rows, present = rows_of(row, end, None, BLOCK_M)
        total = multiply(
            a, a_row, a_rows, present, None, weights, scales, expert, column, TILING, True
        )
        values = finish(total, scales, bias, a_rows, expert, across, n, TILING)
        write_rows(values, c, c_row, c_rows, present, column, n)


def direct_launch(
    params: Params, product: GroupedProduct, gemm: ExpertsGemm, form: ExpertsForm,
    tokens: Pointer | None, gpu: Gpu,
) -> Launch:  # fmt: skip
    """`gate_up` has scratch memory for each row's token, and also stores `places` and `offsets`."""
    across = column_tiles(params, product)
    blocks = most_row_tiles(product.rows, product.groups, params["block_m"]) * across
    prefetching = min(blocks, _PREFETCHING_BLOCKS * gpu.sms)
    row_bytes = round_up(_PREFETCHED_BYTES // (prefetching * params["block_n"]), _LINE_BYTES)
    arguments = tile_arguments(params, product, gpu) | id_arguments(gemm, form)
    arguments |= {
        "k": Size(gemm.k, product.b.vector),
        "places": tokens and PLACES,
        "offsets": tokens and OFFSETS,
        "tokens": tokens,
        "by_top_k": reciprocal(gemm.top_k),
        "column_tiles": Size(across),
        "by_column_tiles": reciprocal(across),
        "b_start": product.b.pointer,
        "prefetching_blocks": Size(prefetching),
        "prefetched_k": Size(min(gemm.k, row_bytes // ITEM_BYTES[gemm.element])),
        "LANES": histogram_lanes(gemm.experts),
        "CHUNK": _FEW_PAIRS if gemm.pairs <= _FEW_PAIRS else _MANY_PAIRS,
        "THREADS": 32 * params["warps"],
        # An earlier kernel of this layer has waited for them before it let this one start.
        "IDS_ARE_READY": gemm.gemm == DOWN or gemm.is_scaled,
    }
    return Launch(direct_gemm, (blocks, 1), arguments, params["warps"], params["stages"])
