"""Ordinary loads with K split over blocks, for outputs too small to fill the card."""

from gemmpick.kernels.common.split import tile_plan
from gemmpick.kernels.dense.family import FP8, FP32, WIDE_LOADS, Family, instances, tiles

_ANY_ALIGNMENT = (
    tiles("16x16x128/3/4 32x32x64/3/4 64x16x64/3/4 64x64x64/3/4", split_k=256, fill=2)
    + tiles("16x16x128/3/4 16x64x64/3/4 32x32x64/3/4 64x16x64/3/4", split_k=64, fill=6)
    + tiles("32x32x64/3/4 64x32x64/3/4", split_k=8, fill=2)
)
_ALIGNED = (
    tiles("16x16x256/4/4 64x16x128/6/4 64x32x128/6/4 64x64x64/6/4", split_k=128, fill=1)
    + tiles("16x32x128/6/4 64x32x64/6/4 64x64x64/6/4", split_k=64, fill=2)
    + tiles("16x64x128/8/4 32x64x128/8/4", split_k=64, fill=1, swap=1)
    + tiles("16x64x128/4/4 32x64x128/4/4", split_k=64, fill=2, swap=1)
    + tiles("16x64x64/4/4", split_k=16, fill=4, swap=1)
)
_FP32 = tiles("16x16x64/3/4 16x32x32/3/2 32x32x32/3/4 64x64x32/3/4", split_k=128, fill=3)
_FP8 = (
    tiles("64x64x128/6/4", split_k=64, fill=1)
    + tiles("16x64x256/8/4 32x64x128/8/4", split_k=64, fill=1, swap=1)
    + tiles("16x64x128/8/4 16x64x256/4/4 32x64x256/4/4", split_k=64, fill=2, swap=1)
)

FAMILY = Family(
    "split_k",
    instances("split_k", _ANY_ALIGNMENT, {})
    + instances("split_k", _ALIGNED, WIDE_LOADS)
    + instances("split_k", _FP32, {}, FP32)
    + instances("split_k", _FP8, WIDE_LOADS, FP8),
    tile_plan,
)
