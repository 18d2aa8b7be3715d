"""Copying the rows of A ahead of a GEMM: to fp8 with 1x128 scales, into another order, or both."""

import triton
import triton.language as tl

from gemmpick.core.dtypes import FP8, FULL_ALIGNMENT
from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.launch import Launch, Matrix, Pointer, Size, Stride
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.block_scaled.problem import BLOCK, LARGEST, LEAST_SCALE
from gemmpick.kernels.common.division import divide, reciprocal
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.kernels.common.tile import await_inputs, overlaps

_BY_LARGEST, _LEAST_SCALE = tl.constexpr(1 / LARGEST), tl.constexpr(LEAST_SCALE)
_ROWS, _BLOCK = tl.constexpr(16), tl.constexpr(BLOCK)
_WARPS = 2


@triton.jit
def fitted_to_fp8(values: tl.tensor) -> tl.tensor:
    """Scales each run of the last axis to fp8's range. Each step rounds exactly, as in torch."""
    values = values.to(tl.float32)
    scales = tl.maximum(tl.max(tl.abs(values), -1, keep_dims=True) * _BY_LARGEST, _LEAST_SCALE)
    return values * tl.div_rn(tl.full(scales.shape, 1.0, tl.float32), scales), scales


@triton.jit
def pack_rows(
    a: tl.tensor, a_row: tl.tensor, packed: tl.tensor, m: tl.tensor, k: tl.tensor,
    blocks: tl.tensor, by_blocks: tl.tensor, scales: tl.tensor, scale_step: tl.tensor,
    places: tl.tensor, copies: tl.tensor, OVERLAP: tl.constexpr, INTERPRETED: tl.constexpr,
) -> None:  # fmt: skip
    band = divide(tl.program_id(0), by_blocks)
    block = tl.program_id(0) - band * blocks
    rows = (band * _ROWS + tl.arange(0, _ROWS)[:, None]).to(tl.int64)
    columns = block * _BLOCK + tl.arange(0, _BLOCK)[None, :]
    await_inputs(OVERLAP)
    values = tl.load(a + (rows * a_row + columns), (rows < m) & (columns < k), other=0.0)
    if scales is not None:
        values, own_scales = fitted_to_fp8(values)
        if INTERPRETED:  # whose conversion to fp8 rounds wrongly, so it is left nothing to round
            step = tl.exp2(tl.floor(tl.log2(tl.maximum(tl.abs(values), 2.0**-6))) - 3)
            values = (values / step + 1.5 * 2**23 - 1.5 * 2**23) * step
        values = values.to(tl.float8e4nv)
    for copy in range(copies):
        if places is None:
            at = tl.where(rows < m, rows, -1)
        else:
            at = tl.load(places + rows * copies + copy, rows < m, other=-1).to(tl.int64)
        tl.store(packed + (at * k + columns), values, (at >= 0) & (columns < k))
        if scales is not None:
            tl.store(scales + (block * scale_step + at), own_scales, at >= 0)


def packing_launch(
    a: Matrix, packed: Matrix, scales: Pointer | None, places: Pointer | None, gpu: Gpu
) -> Launch:
    """`packed` is contiguous, and the scales column-major. A row goes to each of its `places`."""
    blocks = ceil_div(a.length, BLOCK)
    arguments = {
        "a": a.pointer,
        "a_row": Stride(a.row_stride, a.vector),
        "packed": packed.pointer,
        "m": Size(a.rows),
        "k": Size(a.length, packed.vector),
        "blocks": Size(blocks),
        "by_blocks": reciprocal(blocks),
        "scales": scales,
        "scale_step": Stride(packed.rows),
        "places": places,
        "copies": Size(packed.rows // a.rows) if places else 1,
        "OVERLAP": overlaps(gpu),
        "INTERPRETED": False,  # the interpreter sets it
    }
    return Launch(pack_rows, (ceil_div(a.rows, _ROWS.value) * blocks, 1), arguments, _WARPS)


def quantise_plan(m: int, k: int, row_stride: int, dtype: str, gpu: Gpu) -> TritonPlan:
    """Its operands are x, the fp8 copy and the copy's scales. Rows start and end on 16 bytes."""
    x = Matrix(Pointer(0, dtype, FULL_ALIGNMENT), m, k, row_stride, 0)
    copy = Matrix(Pointer(1, FP8, FULL_ALIGNMENT), m, k, k, 0)
    return TritonPlan((packing_launch(x, copy, Pointer(2, "float32"), None, gpu),))
