"""Which group, rows and columns a tile has. Only the card knows the sizes of the groups.

Offsets are clamped to the rows of A, and a group that ends before it starts is empty. So no offset
can lead outside a matrix.
"""

import triton
import triton.language as tl

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.launch import Launch, Pointer, Size
from gemmpick.kernels.common.division import blocks_in, divide
from gemmpick.kernels.common.tile import await_inputs, overlaps
from gemmpick.kernels.grouped.product import GroupedProduct

_CACHED = tl.constexpr("")
_USUAL_LANES = 512  # one binary serves up to this many groups
_GROUP_BITS = tl.constexpr(10)  # a group's number, under the number of its first row of tiles
_MOST_ROW_TILES = tl.constexpr(2**21 - 1)
_BAND = tl.constexpr(8)  # rows of tiles that share a block of B while it is in L2


@triton.jit
def end_of(
    offsets: tl.tensor, group: tl.tensor, groups: tl.tensor, rows: tl.tensor,
    CACHE: tl.constexpr = _CACHED,
) -> tl.tensor:  # fmt: skip
    """Group -1 ends at 0, and so does any after the last."""
    end = tl.load(offsets + group, (group >= 0) & (group < groups), other=0, cache_modifier=CACHE)
    return tl.minimum(tl.maximum(end, 0), rows)


@triton.jit
def survey(
    offsets: tl.tensor, groups: tl.tensor, rows: tl.tensor,
    BLOCK_M: tl.constexpr, LANES: tl.constexpr, CACHE: tl.constexpr = _CACHED,
) -> tl.tensor:  # fmt: skip
    """What `locate` needs to know of each group, and the rows of tiles in all of them."""
    every = tl.arange(0, LANES)
    sizes = end_of(offsets, every, groups, rows, CACHE)
    sizes -= end_of(offsets, every - 1, groups, rows, CACHE)
    tiles = blocks_in(tl.maximum(sizes, 0), BLOCK_M)
    firsts = tl.minimum(tl.cumsum(tiles, 0) - tiles, _MOST_ROW_TILES)
    return firsts << _GROUP_BITS | every, tl.sum(tiles)


@triton.jit
def mark_of(row_tile: tl.tensor, marks: tl.tensor) -> tl.tensor:
    """Of the groups that start at or before this row of tiles, the last is not empty."""
    return tl.max(tl.where(marks >> _GROUP_BITS <= row_tile, marks, 0))


@triton.jit
def place_in(
    tile: tl.tensor, rows: tl.tensor, column_tiles: tl.tensor, by_column_tiles: tl.tensor,
    BLOCK_M: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Inside a group of so many rows: the tile's first row, and its place along the row."""
    band = divide(tile, by_column_tiles) // _BAND * _BAND
    tile -= band * column_tiles
    height = tl.maximum(tl.minimum(blocks_in(rows, BLOCK_M) - band, _BAND), 1)
    across = (tile.to(tl.uint32) // height.to(tl.uint32)).to(tl.int32)
    return (band + tile - across * height) * BLOCK_M, across


@triton.jit
def place_of(
    tile: tl.tensor, mark: tl.tensor, grouping: tl.tensor, BLOCK_M: tl.constexpr
) -> tl.tensor:
    """The group, the tile's first row, the group's end, and the tile's place along the row."""
    offsets, groups, rows, column_tiles, by_column_tiles = grouping
    group = mark & (2**_GROUP_BITS - 1)
    start = end_of(offsets, group - 1, groups, rows)
    end = end_of(offsets, group, groups, rows)
    tile -= (mark >> _GROUP_BITS) * column_tiles
    row, across = place_in(tile, end - start, column_tiles, by_column_tiles, BLOCK_M)
    return group, start + row, end, across


@triton.jit
def locate(
    tile: tl.tensor, marks: tl.tensor, grouping: tl.tensor, BLOCK_M: tl.constexpr
) -> tl.tensor:
    return place_of(tile, mark_of(divide(tile, grouping[4]), marks), grouping, BLOCK_M)


@triton.jit
def mark_row_tiles(
    offsets: tl.tensor, groups: tl.tensor, rows: tl.tensor, marks: tl.tensor,
    BLOCK_M: tl.constexpr, LANES: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """The mark of each row of tiles, and after the last, how many are in use."""
    row_tile, row_tiles = tl.program_id(0), tl.num_programs(0)
    await_inputs(OVERLAP)
    of_groups, needed = survey(offsets, groups, rows, BLOCK_M, LANES)
    tl.store(marks + row_tile, mark_of(row_tile, of_groups))
    tl.store(marks + row_tiles, tl.minimum(needed, row_tiles), row_tile == 0)


def marking_launch(
    product: GroupedProduct, block_m: int, offsets: Pointer, marks: Pointer, gpu: Gpu
) -> Launch:
    """Stores the marks in memory, for a kernel that has no registers to keep a `survey` in."""
    arguments = {
        "offsets": offsets,
        "groups": Size(product.groups),
        "rows": Size(product.rows),
        "marks": marks,
        "BLOCK_M": block_m,
        "LANES": lanes_for(product.groups),
        "OVERLAP": overlaps(gpu),
    }
    grid = most_row_tiles(product.rows, product.groups, block_m), 1
    return Launch(mark_row_tiles, grid, arguments, 4)


def lanes_for(groups: int) -> int:
    return max(_USUAL_LANES, triton.next_power_of_2(groups))


def most_row_tiles(rows: int, groups: int, block_m: int) -> int:
    """However the rows fall into groups."""
    return (rows + min(groups, rows) * (block_m - 1)) // block_m
