"""The instances of the experts, by family."""

from collections.abc import Iterator

from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.instance import Instance
from gemmpick.kernels.dense.family import Bounds, Params, tiles
from gemmpick.kernels.experts.device.gemv import MOST_PAIRS, MOST_TOP_K
from gemmpick.kernels.experts.operation import HALVES, OPERATION, ROWS_PER_EXPERT
from gemmpick.kernels.experts.plans import GEMV
from gemmpick.kernels.experts.problem import DOWN, FP8, GEMMS
from gemmpick.kernels.grouped import tiles as shared

_MOST_GRID_Y = 65_535
_OF_HALVES = {
    GEMV: tiles("1x8x1024/1/4 1x4x2048/1/8 1x4x1024/1/4 1x2x1024/1/4 1x4x512/1/2 1x8x512/1/2"),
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
    GEMV: tiles("1x4x2048/1/4 1x2x2048/1/4 1x8x1024/1/4 1x4x1024/1/2 1x4x2048/1/2 1x4x512/1/1"),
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
FAMILIES = tuple(_OF_HALVES | _OF_FP8)


def every_instance() -> Iterator[Instance]:
    for dtypes, families in ((HALVES, _OF_HALVES), ((FP8,), _OF_FP8)):
        for family, every in families.items():
            yield from (_instance(family, params, dtypes) for params in every)


def _instance(family: str, params: Params, dtypes: tuple[str, ...]) -> Instance:
    forms = (
        {"gemm": gemm, "dtype": dtype, "out_dtype": out_dtype}
        for gemm in _gemms_of(params)
        for dtype in dtypes
        for out_dtype in (HALVES if dtype == FP8 else [dtype])
    )
    kinds, suffix = OPERATION.kinds(*forms), "fp8" if FP8 in dtypes else ""
    bounds = _bounds(family, params)
    return shared.instance_from(family, params, kinds, bounds, ITEM_BYTES[dtypes[0]], suffix)


def _gemms_of(params: Params) -> tuple[str, ...]:
    """Swapped, TMA cannot load the gate's rows beside the others."""
    return (DOWN,) if params.get("swap") and params.get("tma") else GEMMS


def _bounds(family: str, params: Params) -> Bounds:
    if family == GEMV:
        sides = dict.fromkeys(("hidden", "intermediate"), (1, _MOST_GRID_Y * params["block_n"]))
        # With more, a thread's sums do not fit its registers, and `down` is up to 21 times slower.
        top_k = min(MOST_TOP_K, 32 * params["warps"] // params["block_n"])
        return sides | {"tokens": (1, 8), "top_k": (1, top_k), "tokens*top_k": (1, MOST_PAIRS)}
    return shared.worth_trying(params, ROWS_PER_EXPERT)
