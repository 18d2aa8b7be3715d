"""One block for each tile of C, with ordinary loads."""

from gemmpick.kernels.common.split import tile_plan
from gemmpick.kernels.dense.family import FP8, FP32, WIDE_LOADS, Family, instances, tiles

_ANY_ALIGNMENT = tiles("""
    16x16x16/2/1 16x16x64/3/2 16x16x128/3/4 16x16x256/3/4 16x32x64/3/4 16x64x32/3/4 16x64x64/3/4
    16x128x16/2/4 32x32x16/2/2 32x32x32/3/4 32x32x64/3/4 32x64x32/3/4 32x128x16/2/4
    64x16x32/3/4 64x16x64/3/4 64x32x32/3/4 64x32x64/3/4 64x64x16/2/4 64x64x32/3/4 64x64x64/3/4
    64x128x32/3/4 128x16x16/2/4 128x64x32/3/4 128x128x32/3/8 16x16x32/2/1 16x32x16/2/1 32x32x32/2/2
    32x64x32/2/2 128x16x32/3/4 128x32x32/2/4
""")
# Element by element, the loads of these would not fit in the registers.
_ALIGNED = tiles("""
    16x16x256/6/4 16x32x128/6/4 16x64x128/5/4 32x16x256/5/4 32x32x128/6/4
    64x16x64/6/4 64x16x128/6/4 64x16x256/4/4 64x32x64/5/4 64x32x64/8/4 64x32x128/6/4
    64x64x64/4/4 64x64x64/6/4 64x64x64/10/4 64x64x128/5/4 64x128x64/3/4 64x128x64/6/4
    128x32x64/4/4 128x64x64/3/4 128x64x64/6/4 128x128x64/3/8
""")
_FP32 = tiles("16x16x64/3/4 16x32x32/3/2 32x32x32/3/4 32x64x32/3/4 64x64x32/3/4 128x64x16/3/8")
_FP32 += tiles("16x16x16/2/1 64x64x16/3/4")
_FP8 = tiles("""
    16x16x512/6/4 64x16x128/6/4 64x16x256/6/4 64x32x128/8/4 64x64x64/3/4 64x64x128/4/4
    64x64x128/6/4 64x64x128/10/4 64x128x128/4/4
""")

FAMILY = Family(
    "tiled",
    instances("tiled", _ANY_ALIGNMENT, {})
    + instances("tiled", _ALIGNED, WIDE_LOADS)
    + instances("tiled", _FP32, {}, FP32)
    + instances("tiled", _FP8, WIDE_LOADS, FP8),
    tile_plan,
    adopt=lambda foreign: instances("tiled", foreign, WIDE_LOADS),
)
