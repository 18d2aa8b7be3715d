"""The kernels of the experts in training."""

from gemmpick.core.instance import Instance
from gemmpick.kernels.common.family import families_of, vendor_family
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

_GATED = [shared.GENERAL, *tiles("64x128x64/4/4 128x128x64/3/4 128x256x64/4/8", tma=1)]
_SUMMED = [shared.GENERAL, *shared.PERSISTENT]
_OUTER = [of_gradient.TILED[0], *of_gradient.SHARED, of_gradient.IN_TURNS[1]]
_GATED_OF_DIGESTS = tiles("64x128x64/3/4") + tiles("64x128x64/4/4", tma=1)
# For each kernel: its GEMMs, its tiles, and the tiles that its digest follows.
_KERNELS = {
    "gated": ((GATE_UP, DOWN_INPUT), _GATED, _GATED_OF_DIGESTS),
    "summed": ((DOWN, GATE_UP_INPUT), _SUMMED, shared.EXAMPLES),
    "outer": (OF_WEIGHTS, _OUTER, of_gradient.TILES_OF_DIGESTS),
}
_LAYER = {"top_k": 6, "experts": 64, "hidden": 2048, "intermediate": 768}
_EXAMPLES = [
    OPERATION.problem(**_LAYER, tokens=tokens, gemm=gemm) for tokens in (40, 5000) for gemm in GEMMS
]


def _instance(kernel: str, gemms: tuple[str, ...], params: Params) -> Instance:
    way = "warp_specialised" if "buffers" in params else "tma" if "tma" in params else "tiled"
    kinds = OPERATION.kinds(*({"gemm": x, "dtype": y} for x in gemms for y in OPERATION.dtypes))
    bounds = {} if gemms == OF_WEIGHTS else shared.rows_worth_trying(params, ROWS_PER_EXPERT)
    return shared.grouped_instance(f"{OPERATION.name}_{kernel}_{way}", params, kinds, bounds)


_FAMILIES = vendor_family(lambda key: BY_TORCH[key.as_dict()["gemm"]])
for _kernel, (_gemms, _tiles, _of_digest) in _KERNELS.items():
    _instances = (_instance(_kernel, _gemms, each) for each in _tiles)
    _FAMILIES |= families_of(_instances, plan, _of_digest, of_gradient.GLUON_TILES_OF_DIGESTS)
SPACE = KernelSpace(_FAMILIES, TrainingTrial, _EXAMPLES)
