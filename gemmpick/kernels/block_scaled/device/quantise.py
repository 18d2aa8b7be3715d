"""Activations to fp8, with a scale for each 1x128 block."""

import triton
import triton.language as tl

from gemmpick.core.dtypes import FULL_ALIGNMENT, ITEM_BYTES
from gemmpick.core.gpu import Gpu
from gemmpick.kernels.block_scaled.problem import BLOCK, FP8, LARGEST, LEAST_SCALE
from gemmpick.kernels.dense.device.division import divide, reciprocal
from gemmpick.kernels.dense.device.tile import await_inputs, overlaps
from gemmpick.kernels.plan import Launch, Plan, Pointer, Size, Stride, ceil_div

_BLOCK = tl.constexpr(BLOCK)
_LARGEST = tl.constexpr(LARGEST)
_LEAST_SCALE = tl.constexpr(LEAST_SCALE)
_ROWS, _WARPS = 16, 4


@triton.jit
def quantise(
    x: tl.tensor, quantised: tl.tensor, scales: tl.tensor, x_row: tl.tensor,
    m: tl.tensor, k: tl.tensor, blocks: tl.tensor, by_blocks: tl.tensor,
    ROWS: tl.constexpr, OVERLAP: tl.constexpr, INTERPRETED: tl.constexpr,
) -> None:  # fmt: skip
    band = divide(tl.program_id(0), by_blocks)
    block = tl.program_id(0) - band * blocks
    rows = (band * ROWS + tl.arange(0, ROWS)).to(tl.int64)
    columns = block * _BLOCK + tl.arange(0, _BLOCK)[None, :]
    inside = (rows[:, None] < m) & (columns < k)
    await_inputs(OVERLAP)
    values = tl.load(x + (rows[:, None] * x_row + columns), inside, other=0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(values), 1) / _LARGEST, _LEAST_SCALE)
    values /= scale[:, None]
    if INTERPRETED:  # whose conversion to fp8 rounds wrongly, so it is left nothing to round
        step = tl.exp2(tl.floor(tl.log2(tl.maximum(tl.abs(values), 2.0**-6))) - 3)
        values = (values / step + 1.5 * 2**23 - 1.5 * 2**23) * step
    tl.store(quantised + (rows[:, None] * k + columns), values.to(tl.float8e4nv), inside)
    tl.store(scales + (block.to(tl.int64) * m + rows), scale, rows < m)


def quantise_plan(m: int, k: int, row_stride: int, dtype: str, gpu: Gpu) -> Plan:
    """On x, a contiguous fp8 output and column-major scales. Rows start and end on 16 bytes."""
    blocks = ceil_div(k, BLOCK)
    arguments = {
        "x": Pointer(0, dtype, FULL_ALIGNMENT),
        "quantised": Pointer(1, FP8, FULL_ALIGNMENT),
        "scales": Pointer(2, "float32"),
        "x_row": Stride(row_stride, FULL_ALIGNMENT // ITEM_BYTES[dtype]),
        "m": Size(m),
        "k": Size(k, FULL_ALIGNMENT),
        "blocks": Size(blocks),
        "by_blocks": reciprocal(blocks),
        "ROWS": _ROWS,
        "OVERLAP": overlaps(gpu),
        "INTERPRETED": triton.knobs.runtime.interpret,
    }
    return Plan((Launch(quantise, (ceil_div(m, _ROWS) * blocks, 1), arguments, _WARPS),))
