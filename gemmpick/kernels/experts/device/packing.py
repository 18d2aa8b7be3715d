"""Copying the rows of A ahead of a GEMM: into the sorted order, or to fp8, or both."""

import triton
import triton.language as tl

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.block_scaled.problem import LARGEST, LEAST_SCALE
from gemmpick.kernels.dense.call import Matrix
from gemmpick.kernels.dense.device.tile import await_inputs, overlaps
from gemmpick.kernels.grouped.product import SCALE_BLOCK
from gemmpick.kernels.plan import Launch, Pointer, Size, Stride, ceil_div

_BY_LARGEST, _LEAST_SCALE = tl.constexpr(1 / LARGEST), tl.constexpr(LEAST_SCALE)
_SCALE_BLOCK, _BLOCKS = tl.constexpr(SCALE_BLOCK), tl.constexpr(8)
_WARPS = 4


@triton.jit
def quantised(values: tl.tensor) -> tl.tensor:
    """In fp8, with a scale along the last axis. Each step is exactly rounded, as torch's are."""
    values = values.to(tl.float32)
    scales = tl.maximum(tl.max(tl.abs(values), -1, keep_dims=True) * _BY_LARGEST, _LEAST_SCALE)
    inverses = tl.div_rn(tl.full(scales.shape, 1.0, tl.float32), scales)
    return (values * inverses).to(tl.float8e4nv), scales


@triton.jit
def pack_rows(
    a: tl.tensor, packed: tl.tensor, k: tl.tensor, scales: tl.tensor, scale_step: tl.tensor,
    places: tl.tensor, copies: tl.tensor, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0)
    blocks = tl.program_id(1) * _BLOCKS + tl.arange(0, _BLOCKS)[:, None]
    columns = blocks * _SCALE_BLOCK + tl.arange(0, _SCALE_BLOCK)[None, :]
    await_inputs(OVERLAP)
    values = tl.load(a + row.to(tl.int64) * k + columns, columns < k, other=0.0)
    if scales is not None:
        values, own_scales = quantised(values)
    for copy in range(copies):
        place = row if places is None else tl.load(places + row * copies + copy)
        tl.store(packed + place.to(tl.int64) * k + columns, values, (columns < k) & (place >= 0))
        if scales is not None:
            inside = (blocks * _SCALE_BLOCK < k) & (place >= 0)
            tl.store(scales + blocks * scale_step + place, own_scales, inside)


def packing_launch(
    a: Matrix, packed: Matrix, scales: Pointer | None, places: Pointer | None, gpu: Gpu
) -> Launch:
    """Both matrices are contiguous. With `places`, a row goes to that of each of its pairs."""
    arguments = {
        "a": a.pointer,
        "packed": packed.pointer,
        "k": Size(a.length, packed.vector),
        "scales": scales,
        "scale_step": Stride(packed.rows),
        "places": places,
        "copies": Size(packed.rows // a.rows),
        "OVERLAP": overlaps(gpu),
    }
    grid = a.rows, ceil_div(a.length, _BLOCKS.value * SCALE_BLOCK)
    return Launch(pack_rows, grid, arguments, _WARPS)
