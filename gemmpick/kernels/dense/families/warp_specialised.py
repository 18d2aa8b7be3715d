"""Warp-specialised fp8 for many rows, on a plain weight or on one in panels."""

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.common.family import gluon_obstacle
from gemmpick.kernels.common.tiles import Params, tiles
from gemmpick.kernels.dense.family import (
    OF_FP8,
    TMA_LOADS,
    TileGroup,
    tile_family,
)

_TILES = tiles("128x128x128/4/8 128x128x128/6/8", tma=1, persistent=1, subtiles=1)
_TILES += tiles("128x256x128/4/8", tma=1, persistent=1, subtiles=2)
_EITHER_ORDER = OF_FP8._replace(variants=OF_FP8.variants | {"preshuffled": (0, 1)})
_GROUP = TileGroup(_TILES, TMA_LOADS | {"m": (65, 2**30), "vector_c": (16, 16)}, _EITHER_ORDER)


def plan(params: Params, call: Call, gpu: Gpu) -> TritonPlan:
    """Gluon is experimental, so a Triton that has changed it fails only this family."""
    from gemmpick.kernels.dense.gluon_gemm import specialised_plan

    return specialised_plan(params, call, gpu)


FAMILY = tile_family("warp_specialised", plan, tiles("128x256x128/4/8"), _GROUP)
FAMILY = FAMILY._replace(obstacle=gluon_obstacle)
