"""The kernels of the experts in training."""

from gemmpick.core.instance import Instance
from gemmpick.kernels.common.family import Family, vendor_family
from gemmpick.kernels.common.tiles import Params, tiles
from gemmpick.kernels.experts.operation import ROWS_PER_EXPERT
from gemmpick.kernels.experts.problem import DOWN, GATE_UP
from gemmpick.kernels.experts_training.by_torch import BY_TORCH
from gemmpick.kernels.experts_training.operation import OPERATION
from gemmpick.kernels.experts_training.plans import plan
from gemmpick.kernels.experts_training.problem import DOWN_INPUT, GATE_UP_INPUT, GEMMS, OF_WEIGHTS
from gemmpick.kernels.experts_training.trial import TrainingTrial
from gemmpick.kernels.grouped import tiles as shared
from gemmpick.kernels.grouped_gradient import space as of_gradient
from gemmpick.kernels.space import KernelSpace

_GATED = [shared.GENERAL, *tiles("128x128x64/4/8")]
_GATED += tiles("64x128x64/4/4 128x128x64/3/4 128x128x64/4/8 128x256x64/4/8", tma=1)
_SUMMED = [shared.GENERAL, *shared.TMA, *shared.PERSISTENT, *tiles("128x256x64/4/8", tma=1)]
_OUTER = [each for every in of_gradient.TILES.values() for each in every]
# For each kernel: its GEMMs, its tiles, and the tiles that its digest follows.
_KERNELS = {
    "gated": (
        (GATE_UP, DOWN_INPUT),
        _GATED,
        tiles("64x128x64/3/4") + tiles("64x128x64/4/4", tma=1),
    ),
    "summed": ((DOWN, GATE_UP_INPUT), _SUMMED, shared.EXAMPLES),
    "outer": (OF_WEIGHTS, _OUTER, of_gradient.TILES_OF_DIGESTS),
}
_LAYER = {"top_k": 6, "experts": 64, "hidden": 2048, "intermediate": 768}
_EXAMPLES = [
    OPERATION.problem(**_LAYER, tokens=tokens, gemm=gemm) for tokens in (40, 5000) for gemm in GEMMS
]


def _instance(family: str, gemms: tuple[str, ...], params: Params) -> Instance:
    kinds = OPERATION.kinds(*({"gemm": x, "dtype": y} for x in gemms for y in OPERATION.dtypes))
    bounds = {} if gemms == OF_WEIGHTS else shared.rows_worth_trying(params, ROWS_PER_EXPERT)
    return shared.grouped_instance(family, params, kinds, bounds)


_FAMILIES = vendor_family(lambda key: BY_TORCH[key.as_dict()["gemm"]])
for _kernel, (_gemms, _tiles, _of_digest) in _KERNELS.items():
    for _loads in ("tiled", "tma"):
        _name = f"{OPERATION.name}_{_kernel}_{_loads}"
        _own = [_instance(_name, _gemms, x) for x in _tiles if ("tma" in x) == (_loads == "tma")]
        _FAMILIES[_name] = Family(_name, _own, plan, _of_digest)
SPACE = KernelSpace(_FAMILIES, TrainingTrial, _EXAMPLES)
