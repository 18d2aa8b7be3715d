"""Warp-specialised fp8 for many rows, on a plain weight or on one in panels."""

from collections.abc import Callable

import triton

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.dense.family import FP8, TMA_LOADS, Family, Params, instances, tiles

_TILES = tiles("128x128x128/4/8 128x128x128/6/8", tma=1, persistent=1, subtiles=1)
_TILES += tiles("128x256x128/4/8", tma=1, persistent=1, subtiles=2)
_EITHER_ORDER = FP8._replace(variants=FP8.variants | {"preshuffled": (0, 1)})
_BOUNDS = TMA_LOADS | {"m": (65, 2**30), "vector_c": (16, 16)}


def _planner() -> Callable[[Params, Call, Gpu], TritonPlan]:
    """Gluon is experimental, so a Triton that has changed it fails only this family."""
    from gemmpick.kernels.dense.device.warp_specialised import plan

    return plan


FAMILY = Family(
    "warp_specialised",
    instances("warp_specialised", _TILES, _BOUNDS, _EITHER_ORDER),
    lambda params, call, gpu: _planner()(params, call, gpu),
    obstacle=lambda form: "Gluon needs a card" if triton.knobs.runtime.interpret else None,
    planner=_planner,
)
