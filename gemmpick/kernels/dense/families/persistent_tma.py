"""Resident blocks that walk the tiles, with TMA loads, and TMA stores where C allows them."""

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.dense.device.persistent import persistent_launch
from gemmpick.kernels.dense.family import FP8, TMA_LOADS, Family, Params, instances, tiles

_TILES = (
    tiles("128x256x64/3/8 128x128x64/5/4 64x256x64/4/4", tma=1, persistent=1, subtiles=1)
    + tiles("64x64x128/6/4 64x128x128/4/4 128x64x128/4/4", tma=1, persistent=1, subtiles=1)
    + tiles("128x128x64/6/4 128x256x64/4/8 256x128x64/4/8", tma=1, persistent=1, subtiles=2)
    + tiles("128x256x64/4/8", tma=1, persistent=1, subtiles=2, group_m=16)
    + tiles("128x128x64/3/4 128x128x32/5/4", tma=1, persistent=2, subtiles=2)
    + tiles("64x128x64/4/4 128x64x64/4/4", tma=1, persistent=2, subtiles=1)
    + tiles("64x64x64/4/4 64x128x32/4/4", tma=1, persistent=3, subtiles=1)
)
_FP8 = (
    tiles("128x128x128/5/8", tma=1, persistent=1, subtiles=1)
    + tiles("128x256x128/4/8", tma=1, persistent=1, subtiles=2)
    + tiles("64x128x128/4/4", tma=1, persistent=2, subtiles=1)
)


def plan(params: Params, call: Call, gpu: Gpu) -> TritonPlan:
    return TritonPlan((persistent_launch(params, call, gpu),))


FAMILY = Family(
    "persistent_tma",
    instances("persistent_tma", _TILES, TMA_LOADS)
    + instances("persistent_tma", _FP8, TMA_LOADS, FP8),
    plan,
)
