"""One block for each tile of C, with TMA loads. C may have any alignment."""

from gemmpick.kernels.common.split import tile_plan
from gemmpick.kernels.dense.family import FP8, FP32, TMA_LOADS, Family, instances, tiles

_TILES = tiles(
    """
    64x16x128/8/4 64x16x256/5/4 64x32x128/8/4 64x32x256/4/4 64x64x64/4/4 64x64x64/8/4
    64x64x128/6/4 64x128x64/3/4 64x128x64/4/4 64x128x64/8/4 64x128x128/4/4 64x256x64/5/4
    128x32x128/5/4 128x64x64/4/4 128x64x128/4/4 128x128x64/3/4 128x128x64/3/8 128x128x64/6/4
    128x256x64/4/8 256x128x64/4/8
    """,
    tma=1,
) + tiles(
    """
    16x64x128/3/4 16x64x128/5/4 16x64x128/8/4 16x64x256/5/4 16x128x128/3/4 16x128x128/6/4
    32x64x128/4/4 32x64x256/4/4 32x128x128/5/4 64x128x64/4/4 64x128x128/4/8 64x256x64/5/8
    """,
    tma=1,
    swap=1,
)
_TF32 = tiles("64x16x128/5/4 64x32x64/6/4 64x64x32/6/4 64x128x32/4/4 128x64x32/4/4", tma=1)
_TF32 += tiles("128x128x32/3/8 128x128x32/6/8 128x256x32/4/8", tma=1)
_FP8 = tiles(
    """
    64x64x128/4/4 64x64x256/6/4 64x128x128/3/4 64x128x128/4/4 64x128x128/8/4 128x64x128/8/8
    128x128x128/3/8 128x128x128/6/8 128x256x128/4/8
    """,
    tma=1,
) + tiles(
    """
    16x64x256/3/4 16x64x256/5/4 16x64x512/5/4 16x128x128/4/4 16x128x256/6/8 32x64x256/4/4
    32x128x256/5/8 64x128x128/4/8 64x128x256/4/8
    """,
    tma=1,
    swap=1,
)

FAMILY = Family(
    "tma",
    instances("tma", _TILES, TMA_LOADS)
    + instances("tma", _TF32, TMA_LOADS | {"tf32": (1, 1)}, FP32)
    + instances("tma", _FP8, TMA_LOADS, FP8),
    tile_plan,
)
