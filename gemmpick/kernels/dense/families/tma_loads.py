"""One block for each tile of C, or for each tile and share of K, with TMA loads.

C may have any alignment.
"""

from gemmpick.core.problem import PANEL
from gemmpick.kernels.common.tiles import tiles
from gemmpick.kernels.dense.family import (
    OF_FP8,
    OF_FP32,
    TMA_LOADS,
    TileGroup,
    general_family,
    is_triton_tile,
)

_UPRIGHT = """
    64x16x256/5/4 64x32x256/4/4 64x64x64/4/4 64x64x128/6/4 64x128x64/3/4 64x128x64/8/4 64x256x64/5/4
    128x64x64/4/4 128x128x64/3/4 128x128x64/3/8 128x128x64/6/4 128x256x64/4/8 256x128x64/4/8
"""
_SWAPPED = "16x64x128/3/4 16x64x256/5/4 16x128x128/3/4 32x64x128/4/4 32x64x256/4/4"
_TF32 = "64x16x128/5/4 64x32x64/6/4 64x64x32/6/4 64x128x32/4/4 128x128x32/6/8 128x256x32/4/8"
_FP8_UPRIGHT = "64x64x128/4/4 64x64x256/6/4 64x128x128/3/4 64x128x128/4/4 128x64x128/8/8"
_FP8_SWAPPED = "16x64x256/3/4 16x64x512/5/4 16x128x128/4/4 32x64x256/4/4 64x128x256/4/8"
TMA = general_family(
    "tma",
    TileGroup(tiles(_UPRIGHT, tma=1) + tiles(_SWAPPED, tma=1, swap=1), TMA_LOADS),
    TileGroup(tiles(_TF32, tma=1), TMA_LOADS | {"tf32": (1, 1)}, OF_FP32),
    TileGroup(tiles(_FP8_UPRIGHT, tma=1) + tiles(_FP8_SWAPPED, tma=1, swap=1), TMA_LOADS, OF_FP8),
)

_ONE_TO_AN_SM = "64x32x128/8/4 64x64x128/6/4 64x128x64/8/4 128x64x64/8/4 128x128x64/6/8"
_SPLIT = (
    tiles(_ONE_TO_AN_SM + " 128x256x64/4/8", tma=1, split_k=128, fill=1)
    + tiles("32x64x128/4/4", tma=1, split_k=64, fill=2, swap=1)
    + tiles("16x64x128/3/4", tma=1, split_k=16, fill=3, swap=1)
)
_SPLIT_FP8 = (
    tiles("64x128x128/8/4", tma=1, split_k=64, fill=1)
    + tiles("64x64x128/4/4", tma=1, split_k=64, fill=2)
    + tiles("32x64x256/4/4", tma=1, split_k=64, fill=2, swap=1)
)
TMA_SPLIT_K = general_family(
    "tma_split_k", TileGroup(_SPLIT, TMA_LOADS), TileGroup(_SPLIT_FP8, TMA_LOADS, OF_FP8)
)

# fp8 on a weight that is in panels. A step is one panel: with two products in a step, Triton waits
# for each before the next.
_IN_PANELS = (
    tiles("64x64x128/4/4 64x128x128/4/4 128x128x128/6/8", tma=1)
    + tiles("16x64x128/5/4 16x64x128/10/4 16x128x128/4/4", tma=1, swap=1)
    + tiles("32x64x128/8/4 32x128x128/5/4", tma=1, swap=1)
    + tiles("64x128x128/8/4", tma=1, split_k=64, fill=1)
    + tiles("32x64x128/8/4", tma=1, split_k=64, fill=2, swap=1)
)
_ONLY_PANELS = OF_FP8._replace(variants=OF_FP8.variants | {"preshuffled": (1, 1)})
PRESHUFFLED = general_family(
    "preshuffled",
    TileGroup(_IN_PANELS, TMA_LOADS, _ONLY_PANELS),
    takes=lambda params: is_triton_tile(params) and params["block_k"] == PANEL,
)
