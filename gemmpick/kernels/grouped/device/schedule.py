"""Which group, rows and columns a tile has. Only the card knows the sizes of the groups.

Offsets are clamped to the rows of A, and a group that ends before it starts is empty. So no offset
can lead outside a matrix.
"""

import triton
import triton.language as tl

from gemmpick.kernels.dense.device.division import blocks_in, divide

_GROUP_BITS = tl.constexpr(10)  # a group's number, under the number of its first row of tiles
_MOST_ROW_TILES = tl.constexpr(2**21 - 1)
_BAND = tl.constexpr(8)  # rows of tiles that share a block of B while it is in L2


@triton.jit
def end_of(offsets: tl.tensor, group: tl.tensor, groups: tl.tensor, rows: tl.tensor) -> tl.tensor:
    """Group -1 ends at 0, and so does any after the last."""
    end = tl.load(offsets + group, (group >= 0) & (group < groups), other=0)
    return tl.minimum(tl.maximum(end, 0), rows)


@triton.jit
def survey(
    offsets: tl.tensor, groups: tl.tensor, rows: tl.tensor,
    BLOCK_M: tl.constexpr, LANES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """What `locate` needs to know of each group, and the rows of tiles in all of them."""
    every = tl.arange(0, LANES)
    sizes = end_of(offsets, every, groups, rows) - end_of(offsets, every - 1, groups, rows)
    tiles = blocks_in(tl.maximum(sizes, 0), BLOCK_M)
    firsts = tl.minimum(tl.cumsum(tiles, 0) - tiles, _MOST_ROW_TILES)
    return firsts << _GROUP_BITS | every, tl.sum(tiles)


@triton.jit
def locate(
    tile: tl.tensor, marks: tl.tensor, grouping: tl.tensor, BLOCK_M: tl.constexpr
) -> tl.tensor:
    """The group, the tile's first row, the group's end, and the tile's place along the row."""
    offsets, groups, rows, column_tiles, by_column_tiles = grouping
    # Of the groups that start at or before this row of tiles, the last is not empty.
    mark = tl.max(tl.where(marks >> _GROUP_BITS <= divide(tile, by_column_tiles), marks, 0))
    group = mark & (2**_GROUP_BITS - 1)
    start = end_of(offsets, group - 1, groups, rows)
    end = end_of(offsets, group, groups, rows)
    tile -= (mark >> _GROUP_BITS) * column_tiles
    band = divide(tile, by_column_tiles) // _BAND * _BAND
    tile -= band * column_tiles
    height = tl.maximum(tl.minimum(blocks_in(end - start, BLOCK_M) - band, _BAND), 1)
    across = (tile.to(tl.uint32) // height.to(tl.uint32)).to(tl.int32)
    return group, start + (band + tile - across * height) * BLOCK_M, end, across


def most_row_tiles(rows: int, groups: int, block_m: int) -> int:
    """However the rows fall into groups."""
    return (rows + min(groups, rows) * (block_m - 1)) // block_m
