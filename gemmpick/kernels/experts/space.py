"""The kernels of the experts."""

from functools import partial

from torch import Tensor

from gemmpick.core.dtypes import FP8, FP8_BY_CHANNEL, HALF_DTYPES
from gemmpick.core.instance import Instance
from gemmpick.kernels.common.family import families_of, vendor_family
from gemmpick.kernels.common.tiles import Bounds, Params, tiles
from gemmpick.kernels.experts.by_torch import down, gate_up
from gemmpick.kernels.experts.device.direct import MOST_DIRECT_PAIRS
from gemmpick.kernels.experts.device.gemv import MOST_PAIRS, MOST_TOP_K
from gemmpick.kernels.experts.operands import ExpertsOperands, Gate
from gemmpick.kernels.experts.operation import OPERATION, ROWS_PER_EXPERT
from gemmpick.kernels.experts.plans import plan
from gemmpick.kernels.experts.problem import DOWN, GATE_UP, GEMMS
from gemmpick.kernels.experts.trial import ExpertsTrial
from gemmpick.kernels.grouped import tiles as shared
from gemmpick.kernels.space import KernelSpace

_MOST_GRID_Y = 65_535
_GEMV, _DIRECT = "experts_gemv", "experts_direct"
_direct = partial(tiles, swap=1, direct=1, prefetch=1)
_OF_HALVES = {
    _GEMV: tiles("1x8x1024/1/4 1x4x2048/1/8 1x4x1024/1/4 1x2x1024/1/4 1x4x512/1/2 1x8x512/1/2"),
    _DIRECT: _direct("16x64x128/4/4"),
    "experts_tiled": [shared.GENERAL, *tiles("128x256x64/4/8")],
    "experts_swapped": shared.SWAPPED
    + tiles("16x128x128/3/4", swap=1)
    + tiles("32x128x64/5/4", swap=1, persistent=2),
    "experts_tma": shared.TMA
    + tiles("64x256x64/5/4 128x256x64/4/8", tma=1)
    + tiles("128x128x64/3/4 128x256x64/4/8", tma=1, tail=64),
    "experts_persistent": [each | {"packed": 1} for each in shared.PERSISTENT]
    + shared.PERSISTENT_SWAPPED
    + tiles("16x64x128/3/4", tma=1, flatten=1, persistent=3, swap=1),
}
# A step is one block of scales. Its sums and the total are both in registers.
_OF_FP8 = {
    _GEMV: tiles("1x4x2048/1/4 1x2x2048/1/4 1x8x1024/1/4 1x4x1024/1/2 1x4x2048/1/2 1x4x512/1/1"),
    _DIRECT: _direct("16x64x128/4/4 16x128x128/3/4"),
    "experts_tiled": tiles("64x128x128/3/4", general=1),
    "experts_swapped": tiles("16x64x128/4/4 16x128x128/3/4 16x128x128/6/4", swap=1),
    "experts_tma": tiles("64x128x128/4/4", tma=1)
    + tiles("16x128x128/4/4", tma=1, swap=1)
    + tiles("16x128x128/3/4 32x128x128/3/4", tma=1, swap=1, persistent=4),
    "experts_persistent": tiles("64x128x128/4/4", tma=1, flatten=1, persistent=2, packed=1)
    + tiles("32x128x128/3/4", tma=1, flatten=1, persistent=3, swap=1),
    "experts_warp_specialised": tiles(
        "128x256x128/4/8", tma=1, packed=1, persistent=1, specialised=1
    ),
}
_OF_FP8_BY_CHANNEL = {
    _GEMV: tiles("1x8x1024/1/4", prefetch=1),
    _DIRECT: _direct("16x64x128/4/4 16x128x128/3/4"),
    "experts_tiled": tiles("64x128x128/3/4", general=1),
    "experts_swapped": tiles("16x128x128/3/4 32x128x128/4/4", swap=1),
    "experts_tma": tiles("64x128x128/4/4", tma=1),
    "experts_persistent": tiles("128x128x128/4/8", tma=1, flatten=1, persistent=1, packed=1),
}
_SCALINGS = {FP8: "fp8", FP8_BY_CHANNEL: "fp8_channel"}  # in an instance's name
_LAYER = {"top_k": 6, "hidden": 2048, "intermediate": 768}
_EXAMPLES = [
    OPERATION.problem(**_LAYER, tokens=tokens, experts=experts, gemm=gemm, dtype=dtype)
    for tokens, experts, dtype in (
        (4, 64, "bfloat16"), (4, 600, FP8), (5000, 200, FP8), (40, 64, FP8_BY_CHANNEL),
    )
    for gemm in GEMMS
]  # fmt: skip


def _instance(family: str, params: Params, dtypes: tuple[str, ...]) -> Instance:
    # Swapped, TMA cannot load the gate's rows beside the others.
    gemms = (DOWN,) if params.get("swap") and params.get("tma") else GEMMS
    forms = (
        {"gemm": gemm, "dtype": dtype, "out_dtype": out_dtype}
        for gemm in gemms
        for dtype in dtypes
        for out_dtype in (HALF_DTYPES if dtype in _SCALINGS else [dtype])
    )
    bounds = (
        _gemv_bounds(params)
        if family == _GEMV
        else shared.rows_worth_trying(params, ROWS_PER_EXPERT)
    )
    if family == _DIRECT:
        bounds["tokens*top_k"] = 1, MOST_DIRECT_PAIRS
    kinds, scaling = OPERATION.kinds(*forms), _SCALINGS.get(dtypes[0], "")
    return shared.grouped_instance(family, params, kinds, bounds, scaling)


def _gemv_bounds(params: Params) -> Bounds:
    sides = dict.fromkeys(("hidden", "intermediate"), (1, _MOST_GRID_Y * params["block_n"]))
    # With more, a thread's sums do not fit its registers, and `down` is up to 21 times slower.
    top_k = min(MOST_TOP_K, 32 * params["warps"] // params["block_n"])
    return sides | {"tokens": (1, 8), "top_k": (1, top_k), "tokens*top_k": (1, MOST_PAIRS)}


def _torchs_gate_up(given: ExpertsOperands) -> tuple[Tensor, ...]:
    a, b, _, scale, ids, *_, on_host, _ = given
    return gate_up(a, b, scale, ids, Gate(), on_host)


def _torchs_down(given: ExpertsOperands) -> tuple[Tensor, ...]:
    a, b, _, scale, _, weights, places, offsets, on_host, _ = given
    return down(a, b, scale, weights, places, offsets, on_host), places, offsets


_INSTANCES = [
    _instance(family, params, dtypes)
    for dtypes, families in (
        (HALF_DTYPES, _OF_HALVES),
        ((FP8,), _OF_FP8),
        ((FP8_BY_CHANNEL,), _OF_FP8_BY_CHANNEL),
    )
    for family, every in families.items()
    for params in every
]
_FAMILIES = vendor_family(
    lambda key: _torchs_gate_up if key.as_dict()["gemm"] == GATE_UP else _torchs_down
) | families_of(
    _INSTANCES,
    plan,
    examples=[*shared.EXAMPLES, *tiles("1x4x2048/1/4")],
    gluon_examples=tiles("128x256x128/4/8", packed=1, specialised=1),
)
_FAMILIES[_DIRECT] = _FAMILIES[_DIRECT]._replace(examples=_direct("16x64x128/4/4"))
SPACE = KernelSpace(_FAMILIES, ExpertsTrial, _EXAMPLES)
