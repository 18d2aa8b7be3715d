"""Reading the router's ids and weights, whichever of their two widths they have.

The width is an argument and no constant, so that the kernels that `warm_up` compiles serve both.
"""

from typing import Any

import triton
import triton.language as tl

from gemmpick.kernels.backends.launch import Pointer, Size
from gemmpick.kernels.experts.operands import ExpertsForm, ExpertsSlot
from gemmpick.kernels.experts.problem import ExpertsGemm

_CACHED = tl.constexpr("")
PLACES = Pointer(ExpertsSlot.PLACES, "int32", 4)
OFFSETS = Pointer(ExpertsSlot.OFFSETS, "int32", 4)


@triton.jit
def load_either(
    source: tl.tensor, at: tl.tensor, present: tl.tensor, CACHE: tl.constexpr = _CACHED
) -> tl.tensor:
    """Loads through the wide pointer or the narrow one, and gives zero where not `present`."""
    wide, narrow, is_wide = source
    value = tl.load(wide + at, present & (is_wide != 0), other=0, cache_modifier=CACHE)
    other = tl.load(narrow + at, present & (is_wide == 0), other=0, cache_modifier=CACHE)
    return value + other.to(value.dtype)


@triton.jit
def load_ids(
    source: tl.tensor, at: tl.tensor, end: tl.tensor, experts: tl.tensor,
    CACHE: tl.constexpr = _CACHED,
) -> tl.tensor:  # fmt: skip
    """`experts` stands for any id that is no expert's, and for a pair from `end` on."""
    ids = load_either(source, at, at < end, CACHE)
    return tl.where((at < end) & (ids >= 0) & (ids < experts), ids, experts).to(tl.int32)


def bias_of(gemm: ExpertsGemm, form: ExpertsForm) -> Pointer | None:
    return Pointer(ExpertsSlot.BIAS, gemm.out_dtype, 2) if form.has_bias else None


def id_arguments(gemm: ExpertsGemm, form: ExpertsForm) -> dict[str, Any]:
    return {
        "ids64": Pointer(ExpertsSlot.IDS, "int64"),
        "ids32": Pointer(ExpertsSlot.IDS, "int32"),
        "ids_are_wide": Size(int(form.ids_are_int64)),
        "pairs": Size(gemm.pairs),
        "experts": Size(gemm.experts),
    }


def weight_arguments(gemm: ExpertsGemm, form: ExpertsForm) -> dict[str, Any]:
    return {
        "weights32": Pointer(ExpertsSlot.WEIGHTS, "float32"),
        "weights16": Pointer(ExpertsSlot.WEIGHTS, gemm.out_dtype),
        "weights_are_wide": Size(int(form.weights_are_float32)),
        "top_k": Size(gemm.top_k),
    }
