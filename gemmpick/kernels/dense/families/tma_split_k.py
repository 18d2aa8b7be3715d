"""TMA loads with K split over blocks."""

from gemmpick.kernels.common.split import tile_plan
from gemmpick.kernels.dense.family import FP8, TMA_LOADS, Family, instances, tiles

_ONE_TO_AN_SM = "64x32x128/8/4 64x64x128/6/4 64x128x64/8/4 128x64x64/8/4 128x128x64/6/8"
_TILES = (
    tiles(_ONE_TO_AN_SM + " 128x256x64/4/8", tma=1, split_k=128, fill=1)
    + tiles("64x64x64/4/4 64x128x64/4/4 128x128x64/3/4", tma=1, split_k=64, fill=2)
    + tiles("16x64x128/8/4 32x64x128/8/4", tma=1, split_k=64, fill=1, swap=1)
    + tiles("16x64x128/5/4 32x64x128/4/4 32x128x64/5/4", tma=1, split_k=64, fill=2, swap=1)
    + tiles("16x64x128/3/4", tma=1, split_k=16, fill=3, swap=1)
)
_FP8 = (
    tiles("64x64x256/6/4 64x128x128/8/4 128x128x128/6/8", tma=1, split_k=64, fill=1)
    + tiles("64x64x128/4/4 64x128x128/4/4", tma=1, split_k=64, fill=2)
    + tiles("16x64x256/8/4", tma=1, split_k=64, fill=1, swap=1)
    + tiles("16x64x256/5/4 32x64x256/4/4", tma=1, split_k=64, fill=2, swap=1)
)

FAMILY = Family(
    "tma_split_k",
    instances("tma_split_k", _TILES, TMA_LOADS) + instances("tma_split_k", _FP8, TMA_LOADS, FP8),
    tile_plan,
)
