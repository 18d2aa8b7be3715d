"""The kernels of the low-rank update, and the plan that runs one."""

import torch
from torch import Tensor

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.key import Key
from gemmpick.core.legality import Legality
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.common.family import families_of, vendor_family
from gemmpick.kernels.common.tiles import (
    Params,
    pipeline_bytes,
    tile_name,
    tiles,
    transposing_bytes,
)
from gemmpick.kernels.low_rank_update.device import UpdateForm, updating_launch
from gemmpick.kernels.low_rank_update.operation import OPERATION
from gemmpick.kernels.low_rank_update.trial import UpdateTrial
from gemmpick.kernels.space import KernelSpace

_FAMILY = f"{OPERATION.name}_tiled"
_KINDS = OPERATION.kinds(*({"dtype": each} for each in OPERATION.dtypes))
_TILES = tiles("""
    16x256x16/1/4 64x64x16/1/4 64x128x16/1/4 64x64x32/1/4 64x128x32/1/4 64x64x64/1/4 128x64x64/2/4
""")


def plan(params: Params, call: tuple[Key, UpdateForm | None], gpu: Gpu) -> TritonPlan:
    key, form = call
    if reason := OPERATION.refusal(key):
        raise InputError(f"no kernel runs {key}: {reason}")
    return TritonPlan((updating_launch(params, key, form or UpdateForm(), gpu),))


def _torchs(given: tuple[Tensor, ...]) -> Tensor:
    a, b, c, addend = given[:4]
    return torch.baddbmm(addend, a, b, out=c)


def _instance(params: Params) -> Instance:
    legality = Legality(_KINDS, (), 80, pipeline_bytes(params, 2) + transposing_bytes(params))
    return Instance(tile_name(_FAMILY, params), _FAMILY, tuple(params.items()), legality)


_FAMILIES = vendor_family(lambda key: _torchs)
_FAMILIES |= families_of(map(_instance, _TILES), plan, tiles("64x128x16/1/4"))
SPACE = KernelSpace(_FAMILIES, UpdateTrial, [OPERATION.problem(m=1500, n=2056, k=24, batch=60)])
