"""Deterministic split-K: float32 partial sums, added in a fixed order and rounded once."""

from collections.abc import Callable

import triton
import triton.language as tl

from gemmpick.kernels.device.tile import await_inputs, load_bias, output_arguments, tile_count
from gemmpick.kernels.family import Params
from gemmpick.kernels.plan import (
    Call,
    Launch,
    Matrix,
    Plan,
    Pointer,
    Size,
    Slot,
    ceil_div,
    round_up,
)
from gemmpick.problem import Gpu


@triton.jit
def add_partials(
    partials: tl.tensor, width: tl.tensor, area: tl.tensor, splits: tl.tensor,
    c: tl.tensor, c_row: tl.tensor, c_batch: tl.tensor, c_n: tl.tensor,
    bias: tl.tensor, bias_n: tl.tensor,
    BLOCK: tl.constexpr, SPLITS: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    blocks = tl.cdiv(area, BLOCK)
    entry = tl.program_id(0) // blocks
    cells = (tl.program_id(0) - entry * blocks) * BLOCK + tl.arange(0, BLOCK)
    rows = cells // width
    columns = cells - rows * width
    split = tl.arange(0, SPLITS)[:, None]
    partials += (entry * splits + split).to(tl.int64) * area + cells[None, :]
    await_inputs(OVERLAP)
    offsets = load_bias(bias, bias_n, columns)
    parts = tl.load(partials, mask=(split < splits) & (cells[None, :] < area), other=0.0)
    total = (tl.sum(parts, 0) + offsets).to(c.dtype.element_ty)
    tl.store(c + entry * c_batch + rows * c_row + columns, total, (cells < area) & (columns < c_n))


def split_plan(
    gemm: Callable[[Params, Call, Gpu, int], Launch],
    params: Params,
    call: Call,
    gpu: Gpu,
    scratch_used: int = 0,
) -> Plan:
    """Split until there are `fill` blocks for each SM, within `split_k` and the steps of K."""
    problem = call.problem
    wanted = max(2, params["fill"] * gpu.sms // tile_count(params, problem))
    splits = min(wanted, params["split_k"], ceil_div(problem.k, params["block_k"]))
    width = round_up(problem.n, 4)
    area = problem.m * width
    pointer = Pointer(Slot.SCRATCH, "float32", aligned=True, offset=scratch_used)
    partial = call._replace(
        problem=problem._replace(bias=False), c=Matrix(pointer, problem.m, width, width, area)
    )
    depth = next(depth for depth in (4, 16, 64, 256) if depth >= splits)
    block = 2048 // depth
    # The sums are stored one by one, so that C's alignment needs no binary of its own.
    c = call.c._replace(pointer=call.c.pointer._replace(aligned=False))
    arguments = output_arguments(call._replace(c=c), gpu) | {
        "partials": pointer,
        "width": Size(width),
        "area": Size(area, 4),
        "splits": Size(splits),
        "BLOCK": block,
        "SPLITS": depth,
    }
    grid = problem.batch * ceil_div(area, block), 1
    launches = gemm(params, partial, gpu, splits), Launch(add_partials, grid, arguments, warps=4)
    return Plan(launches, scratch_used + 4 * problem.batch * splits * area)
