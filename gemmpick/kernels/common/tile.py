"""What every GEMM kernel does around its main loop: find its tile, then finish and store it."""

from typing import Any

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from gemmpick.core.gpu import Gpu
from gemmpick.core.problem import Problem
from gemmpick.kernels.backends.launch import Pointer, Size
from gemmpick.kernels.common.call import Call, Slot
from gemmpick.kernels.common.division import blocks_in, divide, reciprocal
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.kernels.common.tiles import Params


@triton.jit
def await_inputs(OVERLAP: tl.constexpr) -> None:
    """With programmatic dependent launch, the previous kernel may still run before this."""
    if OVERLAP:
        gdc_wait()
        gdc_launch_dependents()


@triton.jit
def locate(
    tile: tl.tensor, m: tl.tensor, n: tl.tensor,
    by_entry: tl.tensor, by_band: tl.tensor, by_last_height: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, GROUP_M: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Batch entry, first row and first column. Tiles go in bands of rows, to share B in L2."""
    tiles_m = blocks_in(m, BLOCK_M)
    tiles_n = blocks_in(n, BLOCK_N)
    entry = divide(tile, by_entry)
    tile -= entry * (tiles_m * tiles_n)
    band = divide(tile, by_band)
    tile -= band * (GROUP_M * tiles_n)
    height = tl.minimum(tiles_m - band * GROUP_M, GROUP_M)
    in_full_band = (tile.to(tl.uint32) // GROUP_M).to(tl.int32)
    column = tl.where(height == GROUP_M, in_full_band, divide(tile, by_last_height))
    return entry, (band * GROUP_M + tile - column * height) * BLOCK_M, column * BLOCK_N


@triton.jit
def load_bias(bias: tl.tensor, bias_n: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """`bias_n` is zero where there is no bias, so that one binary serves both cases."""
    return tl.load(bias + columns, mask=columns < bias_n, other=0.0)


@triton.jit
def load_scales(
    scales: tl.tensor, step: tl.tensor, positions: tl.tensor, size: tl.tensor
) -> tl.tensor:
    """`step` is zero where one scale serves the whole tensor."""
    return tl.load(scales + positions * step, mask=positions < size, other=0.0)


@triton.jit
def store(
    values: tl.tensor, c: tl.tensor, c_row: tl.tensor,
    row: tl.tensor, column: tl.tensor, m: tl.tensor, c_n: tl.tensor,
) -> None:  # fmt: skip
    rows = tl.arange(0, values.shape[0])[:, None]
    columns = tl.arange(0, values.shape[1])[None, :]
    c += row.to(tl.int64) * c_row + column
    inside = (rows < m - row) & (columns < c_n - column)
    tl.store(c + (rows * c_row + columns), values.to(c.dtype.element_ty), inside)


def tile_count(params: Params, problem: Problem) -> int:
    tiles_m = ceil_div(problem.m, params["block_m"])
    return problem.batch * tiles_m * ceil_div(problem.n, params["block_n"])


def tile_arguments(params: Params, call: Call) -> dict[str, Any]:
    problem, variant = call.problem, call.problem.variant
    scaled = variant.scale != "none"
    group = params.get("group_m", 8)
    tiles_m = ceil_div(problem.m, params["block_m"])
    tiles_n = ceil_div(problem.n, params["block_n"])
    return {
        "by_entry": reciprocal(tiles_m * tiles_n),
        "by_band": reciprocal(group * tiles_n),
        "by_last_height": reciprocal(tiles_m % group or group),
        "scale_a": Pointer(Slot.SCALE_A, "float32") if scaled else None,
        "scale_b": Pointer(Slot.SCALE_B, "float32") if scaled else None,
        "scale_step": Size(int(variant.scale == "row")) if scaled else None,
        # Triton's defaults are TF32, and fp8 sums that stay in the matrix unit's short accumulator.
        "PRECISION": "tf32" if variant.tf32 else "ieee",
        "PROMOTE": min(128, params["block_k"]) if scaled and not variant.fast_accum else None,
        "BLOCK_M": params["block_m"],
        "BLOCK_N": params["block_n"],
        "BLOCK_K": params["block_k"],
        "GROUP_M": group,
        "A_ALONG_K": problem.layout[0] == "r",
        "B_ALONG_K": problem.layout[1] == "c",
    }


def output_arguments(call: Call, gpu: Gpu) -> dict[str, Any]:
    problem = call.problem
    return call.c.arguments("c") | {
        "c_n": Size(call.c.length, call.c.vector),
        "bias": Pointer(Slot.BIAS, problem.out_dtype),
        "bias_n": Size(problem.n if problem.bias else 0),
        "OVERLAP": overlaps(gpu),
    }


def overlaps(gpu: Gpu) -> bool:
    """Whether a kernel may start while the one before it drains."""
    return gpu.capability >= 90
