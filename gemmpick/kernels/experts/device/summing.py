"""The weighted sum of each token's rows, in float32 and in a fixed order."""

import triton
import triton.language as tl

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.launch import Launch, Matrix, Size
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.kernels.common.tile import await_inputs, overlaps
from gemmpick.kernels.experts.device.inputs import PLACES, load_either, weight_arguments
from gemmpick.kernels.experts.operands import ExpertsForm
from gemmpick.kernels.experts.problem import ExpertsGemm

_ROWS_AT_ONCE, _COLUMNS = tl.constexpr(8), tl.constexpr(1024)
_WARPS = 4


@triton.jit
def sum_rows(
    rows: tl.tensor, c: tl.tensor, n: tl.tensor, places: tl.tensor,
    weights32: tl.tensor, weights16: tl.tensor, weights_are_wide: tl.tensor, top_k: tl.tensor,
    OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    token = tl.program_id(0)
    columns = tl.program_id(1) * _COLUMNS + tl.arange(0, _COLUMNS)[None, :]
    total = tl.zeros((1, _COLUMNS), tl.float32)
    for first in range(0, top_k, _ROWS_AT_ONCE):
        choices = first + tl.arange(0, _ROWS_AT_ONCE)[:, None]
        at = token * top_k + choices
        # The GEMM before this kernel has waited for these. L1 may still hold an earlier call's.
        place = tl.load(places + at, choices < top_k, other=-1, cache_modifier=".cg")
        weight = load_either((weights32, weights16, weights_are_wide), at, place >= 0, ".cg")
        await_inputs(OVERLAP)
        inside = (place >= 0) & (columns < n)
        values = tl.load(rows + place.to(tl.int64) * n + columns, inside, other=0.0)
        total += tl.sum(values.to(tl.float32) * weight, 0, keep_dims=True)
    tl.store(c + token.to(tl.int64) * n + columns, total.to(c.dtype.element_ty), columns < n)


def summing_launch(
    gemm: ExpertsGemm, form: ExpertsForm, rows: Matrix, c: Matrix, gpu: Gpu
) -> Launch:
    arguments = weight_arguments(gemm, form) | {
        "rows": rows.pointer,
        "c": c.pointer,
        "n": Size(gemm.n, c.vector),
        "places": PLACES,
        "OVERLAP": overlaps(gpu),
    }
    return Launch(sum_rows, (gemm.tokens, ceil_div(gemm.n, _COLUMNS.value)), arguments, _WARPS)
