"""C transposed, as B'A'. For small M, this lets N fill the 64 rows of the matrix unit."""

from gemmpick.kernels.common.split import tile_plan
from gemmpick.kernels.dense.family import FP8, WIDE_LOADS, Family, instances, tiles

_ANY_ALIGNMENT = tiles("16x64x64/4/4 16x128x32/3/4 32x64x64/4/4", swap=1)
_ALIGNED = tiles(
    """
    16x64x64/8/4 16x64x128/4/4 16x64x128/5/4 16x64x128/8/4 16x64x256/5/4 16x128x128/5/4
    32x64x128/4/4 32x64x128/8/4 32x64x256/4/4 32x128x128/5/4
    """,
    swap=1,
)
_FP8 = tiles(
    "16x64x128/8/4 16x64x256/4/4 16x64x256/8/4 32x64x128/8/4 32x64x256/4/4 32x64x256/8/4", swap=1
)

FAMILY = Family(
    "swapped",
    instances("swapped", _ANY_ALIGNMENT, {})
    + instances("swapped", _ALIGNED, WIDE_LOADS)
    + instances("swapped", _FP8, WIDE_LOADS, FP8),
    tile_plan,
)
