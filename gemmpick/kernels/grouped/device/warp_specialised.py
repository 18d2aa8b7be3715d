"""A warp-specialised block-scaled GEMM in Gluon for many rows, grouped or not.

One warp loads. Two groups of four warps each multiply 64 rows of a tile, and are not kept in step:
while one scales its partial sums, the other has the matrix unit. A tile has one part of 128 columns
or two. With an activation, the first is the gate's. A step is one block of scales.
"""

import triton.experimental.gluon.language as gl
from triton.experimental import gluon
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import async_copy, mbarrier

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.launch import Descriptor, Launch, Pointer, Size, Stride
from gemmpick.kernels.common.division import divide, reciprocal
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.kernels.common.stages import advanced, copy_async, release, tma_load
from gemmpick.kernels.common.tile import await_inputs, load_bias, overlaps
from gemmpick.kernels.common.tiles import Params
from gemmpick.kernels.grouped.device.schedule import most_row_tiles, place_in, place_of
from gemmpick.kernels.grouped.device.tile import activate, column_tiles, scale_arguments
from gemmpick.kernels.grouped.product import SCALE_BLOCK, GroupedProduct

_PART_M, _PART_N = gl.constexpr(64), gl.constexpr(SCALE_BLOCK)
_GROUPS, _GROUP_WARPS = gl.constexpr(2), gl.constexpr(4)
_STEP, _LOADING_THREADS = gl.constexpr(SCALE_BLOCK), gl.constexpr(32)


@gluon.jit
def _place(
    tile: gl.tensor, work: gl.tuple, PARTS: gl.constexpr, ACTIVATION: gl.constexpr
) -> gl.tuple:
    """The matrix, the first row, the end of the group, and each part's first row of the matrix."""
    marks, grouping, n, _tiles, _steps = work
    HEIGHT: gl.constexpr = _GROUPS * _PART_M
    if marks is None:
        matrix, end = gl.to_tensor(0), grouping[2]
        row, across = place_in(tile, end, grouping[3], grouping[4], HEIGHT)
    else:
        mark = gl.load(marks + divide(tile, grouping[4]))
        matrix, row, end, across = place_of(tile, mark, grouping, HEIGHT)
    if ACTIVATION != "":
        left = across * _PART_N
        right = left + n
    else:
        left = across * (PARTS * _PART_N)
        right = left + _PART_N
    return matrix, row, end, left, right


@gluon.jit
def _load(
    a: gl.base_value, b: gl.base_value, scales: gl.tuple, pipeline: gl.tuple, work: gl.tuple,
    PARTS: gl.constexpr, ACTIVATION: gl.constexpr,
) -> None:  # fmt: skip
    """The scales pass through the stages too, because loading one takes longer than a step."""
    a_parts, b_parts, a_scales, b_scales, filled, emptied = pipeline
    scale_a, scale_a_row, scale_a_step, scale_b, scale_b_batch, scale_b_row, scale_b_step = scales
    lanes = gl.arange(0, _PART_M, gl.BlockedLayout([1], [_LOADING_THREADS], [1], [0]))
    stage, phase = gl.to_tensor(0), gl.to_tensor(1)  # a new barrier passes a wait for phase 1
    for tile in range(gl.program_id(0), work[3], gl.num_programs(0)):
        matrix, row, end, left, right = _place(tile, work, PARTS, ACTIVATION)
        of_matrix = scale_b + matrix * scale_b_batch
        for step in range(work[4]):
            mbarrier.wait(emptied.index(stage), phase)
            arrival = filled.index(stage)
            mbarrier.expect(arrival, (_GROUPS * _PART_M + PARTS * _PART_N) * _STEP)
            for j in gl.static_range(PARTS):
                column, at = right if j else left, stage * PARTS + j
                tma_load(b, [matrix, column, step * _STEP], arrival, b_parts.index(at))
                scale = of_matrix + column // _PART_N * scale_b_row + step * scale_b_step
                exists = gl.zeros_like(lanes) + column < _columns(work, ACTIVATION)
                copy_async(b_scales.index(at), scale + gl.zeros_like(lanes), exists)
            for i in gl.static_range(_GROUPS):
                top, at = row + i * _PART_M, stage * _GROUPS + i
                tma_load(a, [top, step * _STEP], arrival, a_parts.index(at))
                of_rows = scale_a + step * scale_a_step + (top + lanes) * scale_a_row
                copy_async(a_scales.index(at), of_rows, top + lanes < end)
            async_copy.mbarrier_arrive(arrival, increment_count=False)
            stage, phase = advanced(stage, phase, filled.shape[0])


@gluon.jit
def _columns(work: gl.tuple, ACTIVATION: gl.constexpr) -> gl.tensor:
    """How many columns B has: twice as many as C where there is an activation."""
    return work[2] if ACTIVATION == "" else 2 * work[2]


@gluon.jit
def _add_scaled(
    total: gl.tensor, pipeline: gl.tuple, a_part: gl.tensor, b_part: gl.tensor
) -> gl.tensor:
    BY_ROW: gl.constexpr = gl.SliceLayout(1, total.type.layout)
    a_parts, b_parts, a_scales, b_scales, _filled, _emptied = pipeline
    of_a, of_b = a_parts.index(a_part), b_parts.index(b_part).reshape((_PART_N, _STEP))
    partial = hopper.warpgroup_mma(
        of_a, of_b.permute((1, 0)), gl.zeros_like(total), use_acc=False, is_async=True
    )
    factors = a_scales.index(a_part).load(BY_ROW) * b_scales.index(b_part).load(BY_ROW)
    total += hopper.warpgroup_mma_wait(0, (partial,)) * factors[:, None]
    # Or the compiler adds only after the next product, and registers spill.
    return gl.inline_asm_elementwise("", "=f,0", [total], gl.float32, is_pure=False, pack=1)


@gluon.jit
def _write(
    values: gl.tensor, output: gl.tuple, row: gl.tensor, end: gl.tensor, column: gl.tensor,
    n: gl.tensor,
) -> None:  # fmt: skip
    """TMA would store whole parts, into the next group's rows."""
    LAYOUT: gl.constexpr = gl.BlockedLayout([1, 8], [2, 16], [_GROUP_WARPS, 1], [1, 0])
    c, c_row, bias, bias_n = output
    if bias is not None and bias_n > 0:
        at = column + gl.arange(0, _PART_N, gl.SliceLayout(0, values.type.layout))
        values += load_bias(bias, bias_n, at)[None, :]
    values = gl.convert_layout(values.to(c.dtype.element_ty), LAYOUT)
    rows = gl.arange(0, _PART_M, gl.SliceLayout(1, LAYOUT))[:, None]
    columns = gl.arange(0, _PART_N, gl.SliceLayout(0, LAYOUT))[None, :]
    inside = (rows < end - row) & (columns < n - column)
    gl.store(c + (row + rows) * c_row + (column + columns), values, inside)


@gluon.jit
def _multiply(
    output: gl.tuple, pipeline: gl.tuple, work: gl.tuple,
    GROUP: gl.constexpr, PARTS: gl.constexpr, ACTIVATION: gl.constexpr,
) -> None:  # fmt: skip
    LAYOUT: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [_GROUP_WARPS, 1], [16, _PART_N, 32])
    filled, emptied = pipeline[4], pipeline[5]
    n, tiles, steps = work[2], work[3], work[4]
    stage, phase = gl.to_tensor(0), gl.to_tensor(0)
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        _matrix, row, end, left, right = _place(tile, work, PARTS, ACTIVATION)
        row += GROUP * _PART_M
        first = gl.zeros((_PART_M, _PART_N), gl.float32, LAYOUT)
        second = gl.zeros((_PART_M, _PART_N), gl.float32, LAYOUT)
        for _step in range(steps):
            mbarrier.wait(filled.index(stage), phase)
            if row < end:
                first = _add_scaled(first, pipeline, stage * _GROUPS + GROUP, stage * PARTS)
                # The branch also keeps the assembler from starting this product early.
                if PARTS > 1 and right < _columns(work, ACTIVATION):
                    second = _add_scaled(second, pipeline, stage * _GROUPS + GROUP, 2 * stage + 1)
            release(emptied, stage, True)
            stage, phase = advanced(stage, phase, filled.shape[0])
        if row < end:
            if ACTIVATION != "":
                _write(activate(first, ACTIVATION) * second, output, row, end, left, n)
            else:
                _write(first, output, row, end, left, n)
                if PARTS > 1:
                    _write(second, output, row, end, right, n)


@gluon.jit
def warp_specialised_gemm(
    a: gl.base_value, b: gl.base_value, c: gl.tensor, c_row: gl.tensor,
    bias: gl.tensor, bias_n: gl.tensor, rows: gl.tensor, n: gl.tensor, steps: gl.tensor,
    offsets: gl.tensor, groups: gl.tensor, marks: gl.tensor,
    row_tiles: gl.tensor, column_tiles: gl.tensor, by_column_tiles: gl.tensor,
    scale_a: gl.tensor, scale_a_row: gl.tensor, scale_a_step: gl.tensor,
    scale_b: gl.tensor, scale_b_batch: gl.tensor, scale_b_row: gl.tensor, scale_b_step: gl.tensor,
    PARTS: gl.constexpr, STAGES: gl.constexpr, ACTIVATION: gl.constexpr, OVERLAP: gl.constexpr,
) -> None:  # fmt: skip
    PLAIN: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
    a_parts = gl.allocate_shared_memory(a.dtype, [STAGES * _GROUPS, _PART_M, _STEP], a.layout)
    b_parts = gl.allocate_shared_memory(b.dtype, [STAGES * PARTS, 1, _PART_N, _STEP], b.layout)
    a_scales = gl.allocate_shared_memory(gl.float32, [STAGES * _GROUPS, _PART_M], PLAIN)
    b_scales = gl.allocate_shared_memory(gl.float32, [STAGES * PARTS, _PART_M], PLAIN)
    filled = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    emptied = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(filled.index(stage), count=1 + _LOADING_THREADS)
        mbarrier.init(emptied.index(stage), count=_GROUPS)
    hopper.fence_async_shared()
    await_inputs(OVERLAP)
    if marks is not None:
        row_tiles = gl.load(marks + row_tiles)
    pipeline = a_parts, b_parts, a_scales, b_scales, filled, emptied
    grouping = offsets, groups, rows, column_tiles, by_column_tiles
    work = marks, grouping, n, row_tiles * column_tiles, steps
    output = c, c_row, bias, bias_n
    scales = scale_a, scale_a_row, scale_a_step, scale_b, scale_b_batch, scale_b_row, scale_b_step
    gl.warp_specialize(
        [
            (_multiply, (output, pipeline, work, 0, PARTS, ACTIVATION)),
            (_multiply, (output, pipeline, work, 1, PARTS, ACTIVATION)),
            (_load, (a, b, scales, pipeline, work, PARTS, ACTIVATION)),
        ],
        [_GROUP_WARPS, 1],
        [232, 40],  # registers for each thread; the first group gets the 232 that are left
    )


def specialised_launch(
    params: Params,
    product: GroupedProduct,
    offsets: Pointer | None,
    marks: Pointer | None,
    gpu: Gpu,
) -> Launch:
    """`marks` are those of `marking_launch`. With neither them nor offsets, there is one group."""
    a, step = product.a, params["block_k"]
    down = most_row_tiles(product.rows, product.groups, params["block_m"])
    across = column_tiles(params, product)
    arguments = {
        "a": Descriptor(a.pointer, (a.rows, a.length), (a.row_stride, 1), (_PART_M.value, step)),
        "b": product.b.descriptor(product.groups, (_PART_N.value, step)),
        "c": product.c.pointer,
        "c_row": Stride(product.c.row_stride, product.c.vector),
        **scale_arguments(product),
        "bias": None,
        "bias_n": None,
        "rows": Size(product.rows),
        "n": Size(product.n, product.c.vector),
        "steps": Size(ceil_div(product.k, step)),
        "offsets": offsets,
        "groups": Size(product.groups),
        "marks": marks,
        "row_tiles": Size(down),
        "column_tiles": Size(across),
        "by_column_tiles": reciprocal(across),
        "PARTS": params["block_n"] // _PART_N.value,
        "STAGES": params["stages"],
        "ACTIVATION": product.activation,
        "OVERLAP": overlaps(gpu),
    }
    grid = min(down * across, gpu.sms), 1
    return Launch(warp_specialised_gemm, grid, arguments, _GROUP_WARPS.value)
