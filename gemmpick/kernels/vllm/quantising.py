"""Quantising an fp8 layer's input in 1x128 blocks, after the activation or the norm before it.

vLLM has three kernels for this. These give the same values, but for the last bit of a float32.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from gemmpick.core.dtypes import FP8, FULL_ALIGNMENT
from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.launch import Launch, Pointer, Size, Stride
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.block_scaled.problem import BLOCK, LARGEST
from gemmpick.kernels.common.division import divide, reciprocal
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.kernels.common.tile import await_inputs, overlaps

MOST_NORMED = 2**14  # elements of a row, which one block of threads holds
LEAST_FUSED_SCALE = 1 / (LARGEST * 512)  # vLLM's, after an activation or a norm
_BLOCK, _LARGEST = tl.constexpr(BLOCK), tl.constexpr(LARGEST)
_USUAL_BLOCKS, _BLOCKS_OF_A_WARP, _MOST_WARPS = 16, 4, 16


class Quantising(NamedTuple):
    """Its operands: the input, the fp8 output, the scales, the norm's weight and the residual."""

    rows: int
    length: int  # of an output row, a multiple of 128
    dtype: str
    scale_strides: tuple[int, ...]
    least_scale: float = LEAST_FUSED_SCALE
    is_gated: bool = False  # an input row is a gate of that length, and then what it multiplies
    epsilon: float | None = None  # of an RMS norm, if there is one
    has_residual: bool = False  # it is added before the norm, and overwritten with the sum
    rounds_scales: bool = False  # up to a power of two


@triton.jit
def quantise_rows(
    x: tl.tensor, out: tl.tensor, scales: tl.tensor, weight: tl.tensor, residual: tl.tensor,
    length: tl.tensor, parts: tl.tensor, by_parts: tl.tensor,
    scale_row: tl.tensor, scale_step: tl.tensor,
    BLOCKS: tl.constexpr, LEAST_SCALE: tl.constexpr, GATED: tl.constexpr, EPSILON: tl.constexpr,
    ROUNDS_SCALES: tl.constexpr, OVERLAP: tl.constexpr, INTERPRETED: tl.constexpr,
) -> None:  # fmt: skip
    row = divide(tl.program_id(0), by_parts)
    blocks = (tl.program_id(0) - row * parts) * BLOCKS + tl.arange(0, BLOCKS)[:, None]
    columns = blocks * _BLOCK + tl.arange(0, _BLOCK)[None, :]
    inside, start = columns < length, row.to(tl.int64) * length
    await_inputs(OVERLAP)
    x += 2 * start if GATED else start
    values = tl.load(x + columns, inside, other=0.0).to(tl.float32)
    if GATED:
        up = tl.load(x + length + columns, inside, other=0.0).to(tl.float32)
        values = values * tl.sigmoid(values) * up
    if weight is not None:
        weights = tl.load(weight + columns, inside, other=0.0)
        if residual is not None:
            values += tl.load(residual + start + columns, inside, other=0.0).to(tl.float32)
            tl.store(residual + start + columns, values.to(weights.dtype), inside)
        values *= tl.rsqrt(tl.sum(values * values) / length + EPSILON)
        values = (values.to(weights.dtype) * weights).to(tl.float32)
    own = tl.max(tl.abs(values), 1, keep_dims=True)
    own = tl.maximum(tl.div_rn(own, tl.full(own.shape, _LARGEST, tl.float32)), LEAST_SCALE)
    if ROUNDS_SCALES:
        bits = own.to(tl.uint32, bitcast=True)
        own = ((bits + 0x7FFFFF) >> 23 << 23).to(tl.float32, bitcast=True)
    values *= tl.div_rn(tl.full(own.shape, 1.0, tl.float32), own)
    if INTERPRETED:  # whose conversion to fp8 rounds wrongly, so it is left nothing to round
        step = tl.exp2(tl.floor(tl.log2(tl.maximum(tl.abs(values), 2.0**-6))) - 3)
        values = (values / step + 1.5 * 2**23 - 1.5 * 2**23) * step
    tl.store(out + start + columns, values.to(tl.float8e4nv), inside)
    tl.store(scales + (row * scale_row + blocks * scale_step), own, blocks * _BLOCK < length)


def quantising_plan(work: Quantising, gpu: Gpu) -> TritonPlan:
    """All operands but the scales are contiguous, and start on 16 bytes."""
    is_normed, in_a_row = work.epsilon is not None, work.length // BLOCK
    blocks = triton.next_power_of_2(in_a_row) if is_normed else _USUAL_BLOCKS
    parts = ceil_div(in_a_row, blocks)
    arguments = {
        "x": Pointer(0, work.dtype, FULL_ALIGNMENT),
        "out": Pointer(1, FP8, FULL_ALIGNMENT),
        "scales": Pointer(2, "float32"),
        "weight": Pointer(3, work.dtype, FULL_ALIGNMENT) if is_normed else None,
        "residual": Pointer(4, work.dtype, FULL_ALIGNMENT) if work.has_residual else None,
        "length": Size(work.length, BLOCK),
        "parts": Size(parts),
        "by_parts": reciprocal(parts),
        "scale_row": Stride(work.scale_strides[0]),
        "scale_step": Stride(work.scale_strides[1]),
        "BLOCKS": blocks,
        "LEAST_SCALE": work.least_scale,
        "GATED": work.is_gated,
        "EPSILON": work.epsilon,
        "ROUNDS_SCALES": work.rounds_scales,
        "OVERLAP": overlaps(gpu),
        "INTERPRETED": False,  # the interpreter sets it
    }
    warps = min(ceil_div(blocks, _BLOCKS_OF_A_WARP), _MOST_WARPS)
    return TritonPlan((Launch(quantise_rows, (work.rows * parts, 1), arguments, warps),))
