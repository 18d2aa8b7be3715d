"""Operands with unaligned rows are copied to aligned scratch, and then go through TMA.

The copy is one pass over memory. Unaligned loads would be paid for on every reuse of a tile.
"""

import triton
import triton.language as tl

from gemmpick.kernels.device.persistent import persistent_launch
from gemmpick.kernels.device.split import split_plan
from gemmpick.kernels.device.tile import await_inputs, overlaps
from gemmpick.kernels.device.tma import tma_launch
from gemmpick.kernels.family import Family, Params, instances, tiles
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
from gemmpick.problem import FULL_ALIGNMENT, ITEM_BYTES, Gpu, quantities

_TILES = (
    tiles("64x32x128/8/4 64x64x64/4/4 64x64x128/6/4 128x64x64/4/4 128x128x64/3/4 128x128x64/6/8")
    + tiles("64x32x128/8/4 64x64x128/6/4 128x128x64/6/8", split_k=128, fill=1)
    + tiles("128x256x64/3/8", persistent=1, subtiles=1)
    + tiles("128x256x64/4/8", persistent=1, subtiles=2)
    + tiles("64x128x64/4/4", persistent=2, subtiles=1)
    + tiles("128x128x64/3/4", persistent=2, subtiles=2)
)


@triton.jit
def repack(
    source: tl.tensor, source_row: tl.tensor, source_batch: tl.tensor,
    copy: tl.tensor, copy_row: tl.tensor, copy_batch: tl.tensor,
    height: tl.tensor, length: tl.tensor, width: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    across, down = tl.cdiv(width, COLUMNS), tl.cdiv(height, ROWS)
    block = tl.program_id(0)
    entry = block // across // down
    rows = (block // across % down * ROWS + tl.arange(0, ROWS))[:, None]
    columns = (block % across * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    source += entry * source_batch + rows * source_row + columns
    copy += entry * copy_batch + rows * copy_row + columns
    await_inputs(OVERLAP)
    values = tl.load(source, mask=(rows < height) & (columns < length), other=0.0)
    tl.store(copy, values, mask=(rows < height) & (columns < width))


def _copy(source: Matrix, entries: int, offset: int, gpu: Gpu) -> tuple[Matrix, Launch]:
    # Long rows start on a cache line; short ones would be mostly padding.
    width = round_up(source.length, 64 if source.length > 256 else 16)
    pointer = Pointer(Slot.SCRATCH, source.pointer.dtype, aligned=True, offset=offset)
    batch_stride = source.rows * width if entries > 1 else 0
    copy = Matrix(pointer, source.rows, source.length, width, batch_stride)
    columns = 256 if width > 512 else 64
    rows = 2048 // columns
    arguments = {
        **source.arguments("source"),
        **copy.arguments("copy"),
        "height": Size(source.rows),
        "length": Size(source.length),
        "width": Size(width, 16),
        "ROWS": rows,
        "COLUMNS": columns,
        "OVERLAP": overlaps(gpu),
    }
    grid = entries * ceil_div(source.rows, rows) * ceil_div(width, columns), 1
    return copy, Launch(repack, grid, arguments, warps=4)


def plan(params: Params, call: Call, gpu: Gpu) -> Plan:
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
        product = split_plan(tma_launch, params, call, gpu, used)
    else:
        gemm = persistent_launch if "persistent" in params else tma_launch
        product = Plan((gemm(params, call, gpu),), used)
    return Plan((*copies, *product.launches), product.scratch_bytes)


_COPYING = [params | {"tma": 1, "repack": 1} for params in _TILES]
FAMILY = Family("repacked", instances("repacked", _COPYING, {"start_inputs": (1, 8)}), plan)
