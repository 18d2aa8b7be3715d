"""Quantising to fp8 with one scale for each row, for matrices that have one for each channel."""

import triton
import triton.language as tl

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.launch import Launch, Matrix, Pointer, Size
from gemmpick.kernels.block_scaled.problem import LARGEST, LEAST_SCALE
from gemmpick.kernels.common.tile import await_inputs, overlaps

_BY_LARGEST, _LEAST_SCALE = tl.constexpr(1 / LARGEST), tl.constexpr(LEAST_SCALE)
_COLUMNS = tl.constexpr(2048)
_WARPS = 4


@triton.jit
def scales_of_rows(
    starts: tl.tensor, present: tl.tensor, k: tl.tensor, BLOCK_K: tl.constexpr
) -> tl.tensor:
    """The scales that fit rows to fp8's range, and their inverses. The last axis has one value."""
    largest = tl.zeros(starts.shape, tl.float32)
    for first in range(0, k, BLOCK_K):
        columns = first + tl.arange(0, BLOCK_K)
        values = tl.load(starts + columns, present & (columns < k), other=0.0).to(tl.float32)
        largest = tl.maximum(largest, tl.max(tl.abs(values), -1, keep_dims=True))
    scales = tl.maximum(largest * _BY_LARGEST, _LEAST_SCALE)
    return scales, tl.div_rn(tl.full(scales.shape, 1.0, tl.float32), scales)


@triton.jit
def quantise_tokens(
    a: tl.tensor, packed: tl.tensor, k: tl.tensor, scales: tl.tensor, places: tl.tensor,
    copies: tl.tensor, OVERLAP: tl.constexpr, INTERPRETED: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64) + tl.arange(0, 1)
    await_inputs(OVERLAP)
    scale, inverse = scales_of_rows(a + row * k, row >= 0, k, _COLUMNS)
    for first in range(0, k, _COLUMNS):
        columns = first + tl.arange(0, _COLUMNS)
        fitted = tl.load(a + row * k + columns, columns < k, other=0.0).to(tl.float32) * inverse
        if INTERPRETED:  # as in `pack_rows`
            step = tl.exp2(tl.floor(tl.log2(tl.maximum(tl.abs(fitted), 2.0**-6))) - 3)
            fitted = (fitted / step + 1.5 * 2**23 - 1.5 * 2**23) * step
        for copy in range(copies):
            at = row if places is None else tl.load(places + row * copies + copy).to(tl.int64)
            tl.store(packed + at * k + columns, fitted.to(tl.float8e4nv), (at >= 0) & (columns < k))
            tl.store(scales + at, scale, (at >= 0) & (first == 0))


def quantising_launch(
    a: Matrix, packed: Matrix, scales: Pointer | None, places: Pointer | None, gpu: Gpu
) -> Launch:
    """Both matrices are contiguous. A row goes to each of its `places`."""
    arguments = {
        "a": a.pointer,
        "packed": packed.pointer,
        "k": Size(a.length, packed.vector),
        "scales": scales,
        "places": places,
        "copies": Size(packed.rows // a.rows) if places else 1,
        "OVERLAP": overlaps(gpu),
        "INTERPRETED": False,  # the interpreter sets it
    }
    return Launch(quantise_tokens, (a.rows, 1), arguments, _WARPS)
