"""Deterministic split-K: float32 partial sums, added in a fixed order and rounded once."""

import triton
import triton.language as tl

from gemmpick.core.dtypes import FULL_ALIGNMENT
from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.launch import Launch, Matrix, Pointer, Size
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.common.call import Call, Slot
from gemmpick.kernels.common.division import blocks_in, divide, reciprocal
from gemmpick.kernels.common.gemm import tile_launch
from gemmpick.kernels.common.rounding import ceil_div, round_up
from gemmpick.kernels.common.tile import await_inputs, load_bias, output_arguments, tile_count
from gemmpick.kernels.common.tiles import Params, tiles

_THREADS = 128
_LOADS = 16  # that one thread has in flight
# For the digest of every family whose plan is `tile_plan`.
TILE_EXAMPLES = (
    *tiles("64x128x64/3/4"),
    *tiles("16x64x128/4/4", split_k=64, fill=2, swap=1),
    *tiles("128x128x128/4/8", tma=1),
    *tiles("16x64x256/3/4", tma=1, split_k=128, fill=1, swap=1),
)


@triton.jit
def add_partials(
    partials: tl.tensor, by_blocks: tl.tensor, by_width: tl.tensor,
    width: tl.tensor, area: tl.tensor, splits: tl.tensor, bias_n: tl.tensor, bias: tl.tensor,
    c: tl.tensor, c_batch: tl.tensor, c_row: tl.tensor, c_n: tl.tensor,
    BLOCK: tl.constexpr, LANES: tl.constexpr, LOADS: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """A thread adds up `LOADS` splits of a cell, and `LANES` threads share the cell."""
    entry = divide(tl.program_id(0), by_blocks)
    cells = (tl.program_id(0) - entry * blocks_in(area, BLOCK)) * BLOCK + tl.arange(0, BLOCK)
    rows = divide(cells, by_width)
    columns = cells - rows * width
    lanes = tl.arange(0, LANES)[:, None]
    partials += entry.to(tl.int64) * splits * area
    await_inputs(OVERLAP)
    offsets = load_bias(bias, bias_n, columns)
    total = tl.zeros((LANES, BLOCK), tl.float32)
    for first in tl.static_range(0, LOADS * LANES, LANES):
        present = (first + lanes < splits) & (cells < area)[None, :]
        total += tl.load(partials + ((first + lanes) * area + cells[None, :]), present, other=0.0)
    sums = (tl.sum(total, 0) + offsets).to(c.dtype.element_ty)
    c += entry * c_batch + rows.to(tl.int64) * c_row + columns
    tl.store(c, sums, (cells < area) & (columns < c_n))


def split_plan(params: Params, call: Call, gpu: Gpu, scratch_used: int = 0) -> TritonPlan:
    """Split until there are `fill` blocks for each SM, within `split_k` and the steps of K."""
    problem = call.problem
    wanted = max(2, params["fill"] * gpu.sms // tile_count(params, problem))
    splits = min(wanted, params["split_k"], ceil_div(problem.k, params["block_k"]))
    width = round_up(problem.n, 4)
    area = problem.m * width
    pointer = Pointer(Slot.SCRATCH, "float32", FULL_ALIGNMENT, scratch_used)
    partial = call._replace(
        problem=problem._replace(bias=False), c=Matrix(pointer, problem.m, width, width, area)
    )
    depth = next(depth for depth in (4, 16, 64, 256) if depth >= splits)
    block = _THREADS * _LOADS // depth
    blocks = ceil_div(area, block)
    # Cell by cell, a thread stores what it has summed, and alignment needs no binary of its own.
    c = call.c._replace(pointer=call.c.pointer._replace(alignment=1))
    arguments = output_arguments(call._replace(c=c), gpu) | {
        "partials": pointer._replace(alignment=1),
        "by_blocks": reciprocal(blocks),
        "by_width": reciprocal(width),
        "width": Size(width),
        "area": Size(area),
        "splits": Size(splits),
        "BLOCK": block,
        "LANES": ceil_div(depth, _LOADS),
        "LOADS": min(depth, _LOADS),
    }
    adding = Launch(add_partials, (problem.batch * blocks, 1), arguments, _THREADS // 32)
    launches = tile_launch(params, partial, gpu, splits), adding
    return TritonPlan(launches, scratch_used + 4 * problem.batch * splits * area)


def tile_plan(params: Params, call: Call, gpu: Gpu) -> TritonPlan:
    """The plan of every family that has one block for each tile, split or not."""
    if "split_k" in params:
        return split_plan(params, call, gpu)
    return TritonPlan((tile_launch(params, call, gpu),))
