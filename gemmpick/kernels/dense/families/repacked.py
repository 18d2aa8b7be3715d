"""Operands with unaligned rows are copied to aligned scratch, and then go through TMA.

The copy is one pass over memory. Unaligned loads would be paid for on every reuse of a tile.
"""

import triton
import triton.language as tl

from gemmpick.core.dtypes import FULL_ALIGNMENT, ITEM_BYTES
from gemmpick.core.gpu import Gpu
from gemmpick.core.quantities import quantities
from gemmpick.kernels.backends.launch import Launch, Matrix, Pointer, Size
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.common.call import Call, Slot
from gemmpick.kernels.common.division import blocks_in, divide, reciprocal
from gemmpick.kernels.common.gemm import tile_launch
from gemmpick.kernels.common.loads import load
from gemmpick.kernels.common.rounding import ceil_div, round_up
from gemmpick.kernels.common.split import split_plan
from gemmpick.kernels.common.tile import await_inputs, overlaps, store
from gemmpick.kernels.common.tiles import Params, tiles
from gemmpick.kernels.dense.families.persistent_tma import persistent_launch
from gemmpick.kernels.dense.family import (
    TileGroup,
    is_triton_tile,
    tile_family,
)

_TILES = (
    tiles("64x64x64/4/4 64x64x128/6/4 128x64x64/4/4 128x128x64/3/4 128x128x64/6/8")
    + tiles("64x64x128/6/4 128x128x64/6/8", split_k=128, fill=1)
    + tiles("128x256x64/3/8", persistent=1, subtiles=1)
    + tiles("128x256x64/4/8", persistent=1, subtiles=2)
    + tiles("64x128x64/4/4", persistent=2, subtiles=1)
    + tiles("128x128x64/3/4", persistent=2, subtiles=2)
)


@triton.jit
def repack(
    source: tl.tensor, source_row: tl.tensor, source_batch: tl.tensor,
    copy: tl.tensor, copy_row: tl.tensor, copy_batch: tl.tensor,
    by_across: tl.tensor, by_down: tl.tensor,
    height: tl.tensor, length: tl.tensor, width: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    band = divide(tl.program_id(0), by_across)
    entry = divide(band, by_down)
    row = (band - entry * blocks_in(height, ROWS)) * ROWS
    column = (tl.program_id(0) - band * blocks_in(width, COLUMNS)) * COLUMNS
    await_inputs(OVERLAP)
    source += entry * source_batch
    values = load(source, source_row, row, height, column, length, ROWS, COLUMNS, True, True)
    store(values, copy + entry * copy_batch, copy_row, row, column, height, width)


def _copy(source: Matrix, entries: int, offset: int, gpu: Gpu) -> tuple[Matrix, Launch]:
    # Long rows start on a cache line; short ones would be mostly padding.
    width = round_up(source.length, 64 if source.length > 256 else 16)
    pointer = Pointer(Slot.SCRATCH, source.pointer.dtype, FULL_ALIGNMENT, offset)
    batch_stride = source.rows * width if entries > 1 else 0
    copy = Matrix(pointer, source.rows, source.length, width, batch_stride)
    columns = 256 if width > 512 else 64
    rows = 2048 // columns
    across, down = ceil_div(width, columns), ceil_div(source.rows, rows)
    arguments = {
        **source.arguments("source"),
        **copy.arguments("copy"),
        "by_across": reciprocal(across),
        "by_down": reciprocal(down),
        "height": Size(source.rows),
        "length": Size(source.length, source.vector),
        "width": Size(width, 16),
        "ROWS": rows,
        "COLUMNS": columns,
        "OVERLAP": overlaps(gpu),
    }
    return copy, Launch(repack, (entries * down * across, 1), arguments, warps=4)


def plan(params: Params, call: Call, gpu: Gpu) -> TritonPlan:
    problem = call.problem
    numbers = quantities(problem)
    copies: list[Launch] = []
    operands = []
    used = 0
    for matrix, start in ((call.a, numbers.start_a), (call.b, numbers.start_b)):
        if start < FULL_ALIGNMENT:
            entries = problem.batch if matrix.batch_stride else 1
            matrix, launch = _copy(matrix, entries, used, gpu)
            copies.append(launch)
            elements = entries * matrix.rows * matrix.row_stride
            used += round_up(elements * ITEM_BYTES[problem.dtype], 256)
        operands.append(matrix)
    call = call._replace(a=operands[0], b=operands[1])
    if "split_k" in params:
        product = split_plan(params, call, gpu, used)
    else:
        gemm = persistent_launch if "persistent" in params else tile_launch
        product = TritonPlan((gemm(params, call, gpu),), used)
    return TritonPlan((*copies, *product.launches), product.scratch_bytes)


_COPYING = {"tma": 1, "repack": 1}
_EXAMPLES = [
    *tiles("64x64x64/4/4", **_COPYING),
    *tiles("64x64x128/6/4", split_k=128, fill=1, **_COPYING),
    *tiles("128x128x64/3/4", persistent=2, subtiles=2, **_COPYING),
]
_GROUP = TileGroup([params | _COPYING for params in _TILES], {"start_inputs": (1, 8)})
FAMILY = tile_family("repacked", plan, _EXAMPLES, _GROUP, takes=is_triton_tile)
