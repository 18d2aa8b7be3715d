"""One block for each tile of C, or for each tile and share of K, with ordinary loads."""

from gemmpick.kernels.common.tiles import tiles
from gemmpick.kernels.dense.family import (
    OF_FP8,
    OF_FP32,
    WIDE_LOADS,
    TileGroup,
    general_family,
)

_ANY_ALIGNMENT = tiles("""
    16x16x16/2/1 16x16x64/3/2 16x16x128/3/4 16x16x256/3/4 16x32x64/3/4 16x64x32/3/4 16x64x64/3/4
    16x128x16/2/4 32x32x16/2/2 32x32x32/3/4 32x32x64/3/4 32x64x32/3/4 32x128x16/2/4
    64x16x32/3/4 64x16x64/3/4 64x32x32/3/4 64x32x64/3/4 64x64x16/2/4 64x64x32/3/4 64x64x64/3/4
    64x128x32/3/4 128x16x16/2/4 128x64x32/3/4 128x128x32/3/8 16x16x32/2/1 16x32x16/2/1 32x32x32/2/2
    32x64x32/2/2 128x16x32/3/4 128x32x32/2/4
""")
# Element by element, the loads of these would not fit in the registers.
_ALIGNED = tiles("""
    16x32x128/6/4 64x16x64/6/4 64x16x128/6/4 64x32x64/5/4 64x64x64/4/4 64x64x64/10/4 64x128x64/3/4
    64x128x64/6/4 128x32x64/4/4 128x64x64/3/4 128x64x64/6/4 128x128x64/3/8
""")
_FP32 = tiles("""
    16x16x64/3/4 16x32x32/3/2 32x32x32/3/4 32x64x32/3/4 64x64x32/3/4 128x64x16/3/8 16x16x16/2/1
    64x64x16/3/4
""")
_FP8 = tiles("64x16x128/6/4 64x32x128/8/4 64x64x64/3/4 64x64x128/4/4")
TILED = general_family(
    "tiled",
    TileGroup(_ANY_ALIGNMENT, {}),
    TileGroup(_ALIGNED, WIDE_LOADS),
    TileGroup(_FP32, {}, OF_FP32),
    TileGroup(_FP8, WIDE_LOADS, OF_FP8),
)

# C transposed, as B'A'. For small M, this lets N fill the 64 rows of the matrix unit.
SWAPPED = general_family(
    "swapped",
    TileGroup(tiles("16x64x64/4/4 16x128x32/3/4 32x64x64/4/4", swap=1), {}),
    TileGroup(tiles("16x64x64/8/4 16x64x128/4/4 32x64x128/4/4", swap=1), WIDE_LOADS),
    TileGroup(tiles("16x64x128/8/4 16x64x256/4/4 32x64x128/8/4", swap=1), WIDE_LOADS, OF_FP8),
)

# K split over blocks, for outputs too small to fill the card.
_SPLIT_ANY_ALIGNMENT = (
    tiles("16x16x128/3/4 32x32x64/3/4 64x16x64/3/4 64x64x64/3/4", split_k=256, fill=2)
    + tiles("16x16x128/3/4 16x64x64/3/4 32x32x64/3/4 64x16x64/3/4", split_k=64, fill=6)
    + tiles("64x32x64/3/4", split_k=8, fill=2)
)
_SPLIT_ALIGNED = (
    tiles("16x16x256/4/4 64x16x128/6/4 64x32x128/6/4 64x64x64/6/4", split_k=128, fill=1)
    + tiles("64x32x64/6/4 64x64x64/6/4", split_k=64, fill=2)
    + tiles("16x64x128/8/4 32x64x128/8/4", split_k=64, fill=1, swap=1)
    + tiles("16x64x128/4/4 32x64x128/4/4", split_k=64, fill=2, swap=1)
    + tiles("16x64x64/4/4", split_k=16, fill=4, swap=1)
)
_SPLIT_FP32 = tiles("16x16x64/3/4 16x32x32/3/2 32x32x32/3/4 64x64x32/3/4", split_k=128, fill=3)
_SPLIT_FP8 = (
    tiles("64x64x128/6/4", split_k=64, fill=1)
    + tiles("32x64x128/8/4", split_k=64, fill=1, swap=1)
    + tiles("16x64x128/8/4 16x64x256/4/4", split_k=64, fill=2, swap=1)
)
SPLIT_K = general_family(
    "split_k",
    TileGroup(_SPLIT_ANY_ALIGNMENT, {}),
    TileGroup(_SPLIT_ALIGNED, WIDE_LOADS),
    TileGroup(_SPLIT_FP32, {}, OF_FP32),
    TileGroup(_SPLIT_FP8, WIDE_LOADS, OF_FP8),
)
