"""The kernels of `grouped_mm`."""

from gemmpick.kernels.common.family import families_of, vendor_family
from gemmpick.kernels.common.tiles import tiles
from gemmpick.kernels.grouped import tiles as shared
from gemmpick.kernels.grouped.by_torch import capturable_grouped_mm
from gemmpick.kernels.grouped.call import plan
from gemmpick.kernels.grouped.operation import LAYOUTS, OPERATION
from gemmpick.kernels.grouped.trial import GroupedTrial
from gemmpick.kernels.space import KernelSpace

_TILES = {
    "grouped_mm_tiled": [shared.GENERAL],
    "grouped_mm_swapped": shared.SWAPPED
    + tiles("16x64x256/5/4", swap=1)
    + tiles("16x128x64/4/4", swap=1, persistent=3)
    + tiles("16x64x128/5/4", swap=1, persistent=2),
    "grouped_mm_tma": shared.TMA,
    "grouped_mm_persistent": shared.PERSISTENT
    + shared.PERSISTENT_SWAPPED
    + tiles("128x128x64/5/4", tma=1, flatten=1, persistent=1)
    + tiles("16x128x128/3/4", tma=1, flatten=1, persistent=2, swap=1),
}
_KINDS = OPERATION.kinds(*({"dtype": x, "layout": y} for x in OPERATION.dtypes for y in LAYOUTS))
_INSTANCES = [
    shared.grouped_instance(family, x, _KINDS, shared.rows_worth_trying(x, "rows/groups"))
    for family, every in _TILES.items()
    for x in every
]
_EXAMPLES = (
    OPERATION.problem(rows=40, groups=8, n=1032, k=2048, dtype="bfloat16", layout="rc"),
    OPERATION.problem(rows=30000, groups=600, n=2048, k=520, dtype="float16", layout="rr"),
)

_FAMILIES = vendor_family(lambda key: capturable_grouped_mm)
_FAMILIES |= families_of(_INSTANCES, plan, shared.EXAMPLES)
SPACE = KernelSpace(_FAMILIES, GroupedTrial, _EXAMPLES)
