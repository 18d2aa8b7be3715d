"""The kernels of `grouped_mm`, as the measuring process and the runtime see them."""

from functools import cache

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.key import Key
from gemmpick.kernels.backends.plan import Plan, TorchPlan
from gemmpick.kernels.dense.family import Params, tiles
from gemmpick.kernels.digest import code_digest
from gemmpick.kernels.grouped import call
from gemmpick.kernels.grouped.by_torch import capturable_grouped_mm
from gemmpick.kernels.grouped.operation import LAYOUTS, OPERATION
from gemmpick.kernels.grouped.tiles import (
    GENERAL,
    PERSISTENT,
    PERSISTENT_SWAPPED,
    SWAPPED,
    TMA,
    instance_from,
    worth_trying,
)
from gemmpick.kernels.grouped.trial import GroupedTrial
from gemmpick.kernels.space import KernelSpace

_FAMILIES = {
    "grouped_mm_tiled": [GENERAL],
    "grouped_mm_swapped": SWAPPED
    + tiles("16x64x256/5/4", swap=1)
    + tiles("16x128x64/4/4", swap=1, persistent=3)
    + tiles("16x64x128/5/4", swap=1, persistent=2),
    "grouped_mm_tma": TMA,
    "grouped_mm_persistent": PERSISTENT
    + PERSISTENT_SWAPPED
    + tiles("128x128x64/5/4", tma=1, flatten=1, persistent=1)
    + tiles("16x128x128/3/4", tma=1, flatten=1, persistent=2, swap=1),
}


def _instance(family: str, params: Params) -> Instance:
    forms = ({"dtype": dtype, "layout": layout} for dtype in OPERATION.dtypes for layout in LAYOUTS)
    bounds = worth_trying(params, "rows/groups")
    return instance_from(family, params, OPERATION.kinds(*forms), bounds)


@cache
def _instances() -> tuple[Instance, ...]:
    return VENDOR, *(_instance(name, each) for name, every in _FAMILIES.items() for each in every)


class GroupedSpace(KernelSpace):
    trial_type = GroupedTrial

    def instances(self) -> tuple[Instance, ...]:
        return _instances()

    def digests(self) -> dict[str, str]:
        ours = dict.fromkeys(_FAMILIES, code_digest(call.plan))
        return {VENDOR.family: code_digest(capturable_grouped_mm)} | ours

    def plan(
        self, instance: Instance, problem: Key, gpu: Gpu, strides: tuple[int, ...] | None = None
    ) -> Plan:
        if instance == VENDOR:
            return TorchPlan(
                lambda given: capturable_grouped_mm(
                    given.a, given.b, given.offsets, given.offsets_on_host
                )
            )
        return call.plan(instance, problem, gpu, strides)


SPACE = GroupedSpace()
