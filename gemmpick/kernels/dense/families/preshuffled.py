"""fp8 with TMA loads, on a weight that is in panels."""

from gemmpick.kernels.common.split import tile_plan
from gemmpick.kernels.dense.family import FP8, TMA_LOADS, Family, instances, tiles

# A step is one panel: with two products in a step, Triton waits for each before the next.
_SWAPPED = """
    16x64x128/5/4 16x64x128/10/4 16x128x128/4/4 16x128x128/10/8 16x256x128/6/8 32x64x128/8/4
    32x128x128/5/4 32x128x128/10/8 64x128x128/4/8
"""
_TILES = (
    tiles("64x64x128/4/4 64x128x128/4/4 128x128x128/3/8 128x128x128/6/8", tma=1)
    + tiles(_SWAPPED, tma=1, swap=1)
    + tiles("64x128x128/8/4", tma=1, split_k=64, fill=1)
    + tiles("16x64x128/10/4 32x64x128/8/4", tma=1, split_k=64, fill=2, swap=1)
)
_IN_PANELS = FP8._replace(variants=FP8.variants | {"preshuffled": (1, 1)})

FAMILY = Family("preshuffled", instances("preshuffled", _TILES, TMA_LOADS, _IN_PANELS), tile_plan)
