"""A warp-specialised fp8 GEMM in Gluon, with resident blocks.

One warp loads. Two groups of four warps each multiply half of the tile, and are not kept in step:
while one promotes its partial sums or stores them, the other has the matrix unit.

A group has one part of 64 by 128, or two side by side, each with an accumulator. A step takes 128
of K.
"""

import triton.experimental.gluon.language as gl
from triton.experimental import gluon
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from gemmpick.core.gpu import Gpu
from gemmpick.core.problem import PANEL
from gemmpick.kernels.backends.launch import Descriptor, Launch, Matrix, Size
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.kernels.common.stages import (
    advanced,
    group_barrier,
    previous,
    release,
    tma_load,
    tma_store,
)
from gemmpick.kernels.common.tile import (
    await_inputs,
    load_bias,
    load_scales,
    locate,
    output_arguments,
    tile_arguments,
    tile_count,
)
from gemmpick.kernels.common.tiles import Params

_PART_M, _PART_N, _STEP = gl.constexpr(64), gl.constexpr(128), gl.constexpr(PANEL)
_GROUPS, _GROUP_WARPS = gl.constexpr(2), gl.constexpr(4)


@gluon.jit
def _corner(
    tile: gl.tensor, work: gl.tuple, ACROSS: gl.constexpr, GROUP_M: gl.constexpr
) -> gl.tuple:
    m, n, by_entry, by_band, by_last_height, _tiles, _steps = work
    _, row, column = locate(
        tile, m, n, by_entry, by_band, by_last_height, _GROUPS * _PART_M, ACROSS * _PART_N, GROUP_M
    )
    return row, column


@gluon.jit
def _load(
    inputs: gl.tuple, pipeline: gl.tuple, work: gl.tuple,
    ACROSS: gl.constexpr, GROUP_M: gl.constexpr,
) -> None:  # fmt: skip
    """A step moves `b_down` rows and `b_along` columns through B, which may be in panels."""
    a, b, b_down, b_along = inputs
    a_parts, b_parts, filled, emptied = pipeline
    tiles, steps = work[5], work[6]
    stage, phase = gl.to_tensor(0), gl.to_tensor(1)  # a new barrier passes a wait for phase 1
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        row, column = _corner(tile, work, ACROSS, GROUP_M)
        for step in range(steps):
            mbarrier.wait(emptied.index(stage), phase)
            arrival = filled.index(stage)
            mbarrier.expect(arrival, (_GROUPS * _PART_M + ACROSS * _PART_N) * _STEP)
            for i in gl.static_range(_GROUPS):
                at = [row + i * _PART_M, step * _STEP]
                tma_load(a, at, arrival, a_parts.index(stage * _GROUPS + i))
            for j in gl.static_range(ACROSS):
                at = [column + j * _PART_N + step * b_down, step * b_along]
                tma_load(b, at, arrival, b_parts.index(stage * ACROSS + j))
            stage, phase = advanced(stage, phase, filled.shape[0])


@gluon.jit
def _promoted(total: gl.tensor, of_a: gl.base_value, of_b: gl.base_value) -> gl.tensor:
    """The matrix unit keeps about 14 bits of a sum, so each step's is added in float32."""
    empty = gl.zeros_like(total)
    partial = hopper.warpgroup_mma(of_a, of_b.permute((1, 0)), empty, use_acc=False, is_async=True)
    return total + hopper.warpgroup_mma_wait(0, (partial,))


@gluon.jit
def _factors(
    row: gl.tensor, column: gl.tensor, output: gl.tuple, work: gl.tuple, LAYOUT: gl.constexpr
) -> gl.tuple:
    """A part's scales and bias. With a column to a thread, they wait in four registers."""
    _c, bias, bias_n, scale_a, scale_b, scale_step = output
    rows = row + gl.arange(0, _PART_M, gl.SliceLayout(1, LAYOUT))
    columns = column + gl.arange(0, _PART_N, gl.BlockedLayout([1], [32], [_GROUP_WARPS], [0]))
    return (
        load_scales(scale_a, scale_step, rows, work[0]),
        load_scales(scale_b, scale_step, columns, work[1]),
        load_bias(bias, bias_n, columns),
    )


@gluon.jit
def _write(
    total: gl.tensor, factors: gl.tuple,
    c: gl.base_value, row: gl.tensor, column: gl.tensor, staging: gl.base_value,
) -> None:  # fmt: skip
    BY_COLUMN: gl.constexpr = gl.SliceLayout(0, total.type.layout)
    row_scales, column_scales, offsets = factors
    total = total * row_scales[:, None] * gl.convert_layout(column_scales, BY_COLUMN)[None, :]
    total += gl.convert_layout(offsets, BY_COLUMN)[None, :]
    tma.store_wait(0)  # only the thread that began the last store waits for it
    group_barrier()
    staging.store(total.to(c.dtype))
    hopper.fence_async_shared()
    group_barrier()
    tma_store(c, [row, column], staging)


@gluon.jit
def _multiply(
    output: gl.tuple, staging: gl.base_value, pipeline: gl.tuple, work: gl.tuple,
    GROUP: gl.constexpr, ACROSS: gl.constexpr, GROUP_M: gl.constexpr, FAST: gl.constexpr,
) -> None:  # fmt: skip
    HAS_TWO: gl.constexpr = ACROSS > 1
    RIGHT: gl.constexpr = ACROSS - 1
    LAYOUT: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [_GROUP_WARPS, 1], [16, _PART_N, 32])
    a_parts, b_parts, filled, emptied = pipeline
    tiles, steps = work[5], work[6]
    stage, phase = gl.to_tensor(0), gl.to_tensor(0)
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        row, column = _corner(tile, work, ACROSS, GROUP_M)
        row += GROUP * _PART_M
        right_column = column + RIGHT * _PART_N
        of_first = _factors(row, column, output, work, LAYOUT)
        of_second = _factors(row, right_column, output, work, LAYOUT)
        first = gl.zeros((_PART_M, _PART_N), gl.float32, LAYOUT)
        second = gl.zeros((_PART_M, _PART_N), gl.float32, LAYOUT)
        if FAST:
            first, second = hopper.warpgroup_mma_init(first), hopper.warpgroup_mma_init(second)
        for step in range(steps):
            mbarrier.wait(filled.index(stage), phase)
            of_a = a_parts.index(stage * _GROUPS + GROUP)
            left, right = b_parts.index(stage * ACROSS), b_parts.index(stage * ACROSS + RIGHT)
            if FAST:  # this step's products stay in flight, so it is the last step's that are done
                first = hopper.warpgroup_mma(of_a, left.permute((1, 0)), first, is_async=True)
                if HAS_TWO:
                    right = right.permute((1, 0))
                    second = hopper.warpgroup_mma(of_a, right, second, is_async=True)
                    hopper.warpgroup_mma_wait(2, (first, second))
                else:
                    hopper.warpgroup_mma_wait(1, (first,))
                release(emptied, previous(stage, filled.shape[0]), step > 0)
            else:
                first = _promoted(first, of_a, left)
                if HAS_TWO:
                    second = _promoted(second, of_a, right)
                release(emptied, stage, True)
            stage, phase = advanced(stage, phase, filled.shape[0])
        if FAST:
            if HAS_TWO:
                first, second = hopper.warpgroup_mma_wait(0, (first, second))
            else:
                first = hopper.warpgroup_mma_wait(0, (first,))
            release(emptied, previous(stage, filled.shape[0]), True)
        _write(first, of_first, output[0], row, column, staging.index(GROUP))
        if HAS_TWO:
            _write(second, of_second, output[0], row, right_column, staging.index(GROUP))
    tma.store_wait(0)


@gluon.jit
def warp_specialised_gemm(
    a: gl.base_value, b: gl.base_value, c: gl.base_value, b_down: gl.tensor, b_along: gl.tensor,
    m: gl.tensor, n: gl.tensor, by_entry: gl.tensor, by_band: gl.tensor, by_last_height: gl.tensor,
    tiles: gl.tensor, steps: gl.tensor, bias: gl.tensor, bias_n: gl.tensor,
    scale_a: gl.tensor, scale_b: gl.tensor, scale_step: gl.tensor,
    BLOCK_N: gl.constexpr, GROUP_M: gl.constexpr, STAGES: gl.constexpr,
    FAST: gl.constexpr, OVERLAP: gl.constexpr,
) -> None:  # fmt: skip
    ACROSS: gl.constexpr = BLOCK_N // _PART_N
    a_parts = gl.allocate_shared_memory(a.dtype, [STAGES * _GROUPS, _PART_M, _STEP], a.layout)
    b_parts = gl.allocate_shared_memory(b.dtype, [STAGES * ACROSS, _PART_N, _STEP], b.layout)
    staging = gl.allocate_shared_memory(c.dtype, [_GROUPS, _PART_M, _PART_N], c.layout)
    filled = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    emptied = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(filled.index(stage), count=1)
        mbarrier.init(emptied.index(stage), count=_GROUPS)
    hopper.fence_async_shared()
    await_inputs(OVERLAP)
    pipeline = a_parts, b_parts, filled, emptied
    work = m, n, by_entry, by_band, by_last_height, tiles, steps
    output = c, bias, bias_n, scale_a, scale_b, scale_step
    gl.warp_specialize(
        [
            (_multiply, (output, staging, pipeline, work, 0, ACROSS, GROUP_M, FAST)),
            (_multiply, (output, staging, pipeline, work, 1, ACROSS, GROUP_M, FAST)),
            (_load, ((a, b, b_down, b_along), pipeline, work, ACROSS, GROUP_M)),
        ],
        [_GROUP_WARPS, 1],
        [232, 40],  # registers for each thread; the first group gets the 232 that are left
    )


def _descriptor(matrix: Matrix, block: tuple[int, int]) -> Descriptor:
    return Descriptor(matrix.pointer, (matrix.rows, matrix.length), (matrix.row_stride, 1), block)


def specialised_plan(params: Params, call: Call, gpu: Gpu) -> TritonPlan:
    problem, a, b, c = call
    steps, tiles = ceil_div(problem.k, PANEL), tile_count(params, problem)
    preshuffled = problem.variant.preshuffled
    if preshuffled:  # a tile that overhangs N reads the next panel, into columns that are dropped
        b = b._replace(rows=steps * problem.n, length=PANEL, row_stride=PANEL)
    arguments = output_arguments(call, gpu) | tile_arguments(params, call)
    arguments |= {
        "a": _descriptor(a, (_PART_M.value, PANEL)),
        "b": _descriptor(b, (_PART_N.value, PANEL)),
        "c": _descriptor(c, (_PART_M.value, _PART_N.value)),
        "b_down": Size(problem.n if preshuffled else 0),
        "b_along": Size(0 if preshuffled else PANEL),
        "m": Size(problem.m),
        "n": Size(problem.n),
        "tiles": Size(tiles),
        "steps": Size(steps),
        "STAGES": params["stages"],
        "FAST": problem.variant.fast_accum,
    }
    grid = min(tiles, gpu.sms), 1
    return TritonPlan((Launch(warp_specialised_gemm, grid, arguments, _GROUP_WARPS.value),))
