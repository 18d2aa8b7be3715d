"""A warp-specialised GEMM in Gluon for many rows, grouped or not, with block scales or without.

One warp loads. Two groups of four warps each multiply 64 rows of a tile, and are not kept in step:
while one scales its partial sums or stores them, the other has the matrix unit. A tile has one part
of 128 columns or two. With an activation, the first is the gate's.
"""

import triton.experimental.gluon.language as gl
from triton.experimental import gluon
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.dense.device.division import divide, reciprocal
from gemmpick.kernels.dense.device.stages import advanced, previous, release, tma_load
from gemmpick.kernels.dense.device.tile import await_inputs, load_bias, overlaps
from gemmpick.kernels.dense.family import Params
from gemmpick.kernels.grouped.device.schedule import most_row_tiles, place_in, place_of
from gemmpick.kernels.grouped.device.tile import activate, column_tiles, scale_arguments
from gemmpick.kernels.grouped.product import SCALE_BLOCK, GroupedProduct
from gemmpick.kernels.plan import Descriptor, Launch, Pointer, Size, Stride, ceil_div

_PART_M, _PART_N = gl.constexpr(64), gl.constexpr(SCALE_BLOCK)
_GROUPS, _GROUP_WARPS = gl.constexpr(2), gl.constexpr(4)
_STEP_BYTES = gl.constexpr(128)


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
    a: gl.base_value, b: gl.base_value, pipeline: gl.tuple, work: gl.tuple,
    PARTS: gl.constexpr, ACTIVATION: gl.constexpr,
) -> None:  # fmt: skip
    a_parts, b_parts, filled, emptied = pipeline
    STEP: gl.constexpr = a_parts.shape[2]
    stage, phase = gl.to_tensor(0), gl.to_tensor(1)  # a new barrier passes a wait for phase 1
    for tile in range(gl.program_id(0), work[3], gl.num_programs(0)):
        matrix, row, _end, left, right = _place(tile, work, PARTS, ACTIVATION)
        for step in range(work[4]):
            mbarrier.wait(emptied.index(stage), phase)
            arrival = filled.index(stage)
            mbarrier.expect(arrival, (_GROUPS * _PART_M + PARTS * _PART_N) * _STEP_BYTES)
            for j in gl.static_range(PARTS):
                of_b = [matrix, right if j else left, step * STEP]
                tma_load(b, of_b, arrival, b_parts.index(stage * PARTS + j))
            for i in gl.static_range(_GROUPS):
                of_a = [row + i * _PART_M, step * STEP]
                part = a_parts.index(stage * _GROUPS + i)
                tma_load(a, of_a, arrival, part)
            stage, phase = advanced(stage, phase, filled.shape[0])


@gluon.jit
def _part_of_b(b_parts: gl.base_value, at: gl.tensor) -> gl.base_value:
    return b_parts.index(at).reshape((_PART_N, b_parts.shape[3])).permute((1, 0))


@gluon.jit
def _add_scaled(
    total: gl.tensor, of_a: gl.base_value, of_b: gl.base_value, by_a: gl.tensor, by_b: gl.tensor
) -> gl.tensor:
    partial = hopper.warpgroup_mma(of_a, of_b, gl.zeros_like(total), use_acc=False, is_async=True)
    total += hopper.warpgroup_mma_wait(0, (partial,)) * (by_a * by_b)[:, None]
    # Or the compiler adds only after the next product, and registers spill.
    return gl.inline_asm_elementwise("", "=f,0", [total], gl.float32, is_pure=False, pack=1)


@gluon.jit
def _scaled_sums(
    pipeline: gl.tuple, stage: gl.tensor, phase: gl.tensor, steps: gl.tensor,
    scales: gl.tuple, place: gl.tuple, n: gl.tensor,
    GROUP: gl.constexpr, PARTS: gl.constexpr, ACTIVATION: gl.constexpr,
) -> gl.tuple:  # fmt: skip
    LAYOUT: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [_GROUP_WARPS, 1], [16, _PART_N, 32])
    a_parts, b_parts, filled, emptied = pipeline
    scale_a, scale_a_row, scale_a_step, scale_b, scale_b_batch, scale_b_row, scale_b_step = scales
    matrix, row, end, left, right = place
    # Rows and columns past the last take a scale that exists. They are not stored.
    rows = gl.minimum(row + gl.arange(0, _PART_M, gl.SliceLayout(1, LAYOUT)), end - 1)
    columns = n if ACTIVATION == "" else 2 * n
    of_rows = scale_a + rows * scale_a_row
    of_left = scale_b + matrix * scale_b_batch + left // _PART_N * scale_b_row
    of_right = (
        scale_b + matrix * scale_b_batch + gl.minimum(right, columns - 1) // _PART_N * scale_b_row
    )
    by_rows, by_left, by_right = gl.load(of_rows), gl.load(of_left), gl.load(of_right)
    first = gl.zeros((_PART_M, _PART_N), gl.float32, LAYOUT)
    second = gl.zeros((_PART_M, _PART_N), gl.float32, LAYOUT)
    for step in range(steps):
        ahead = gl.minimum(step + 1, steps - 1)
        next_rows = gl.load(of_rows + ahead * scale_a_step)
        next_left = gl.load(of_left + ahead * scale_b_step)
        next_right = gl.load(of_right + ahead * scale_b_step)
        mbarrier.wait(filled.index(stage), phase)
        of_a = a_parts.index(stage * _GROUPS + GROUP)
        first = _add_scaled(first, of_a, _part_of_b(b_parts, stage * PARTS), by_rows, by_left)
        # The branch also keeps the assembler from starting this product early, and spilling.
        if PARTS > 1 and right < columns:
            of_b = _part_of_b(b_parts, stage * PARTS + 1)
            second = _add_scaled(second, of_a, of_b, by_rows, by_right)
        release(emptied, stage, True)
        stage, phase = advanced(stage, phase, filled.shape[0])
        by_rows, by_left, by_right = next_rows, next_left, next_right
    return first, second, stage, phase


@gluon.jit
def _sums(
    pipeline: gl.tuple, stage: gl.tensor, phase: gl.tensor, steps: gl.tensor, GROUP: gl.constexpr
) -> gl.tuple:
    LAYOUT: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [_GROUP_WARPS, 1], [16, _PART_N, 16])
    a_parts, b_parts, filled, emptied = pipeline
    first = hopper.warpgroup_mma_init(gl.zeros((_PART_M, _PART_N), gl.float32, LAYOUT))
    second = hopper.warpgroup_mma_init(gl.zeros((_PART_M, _PART_N), gl.float32, LAYOUT))
    for step in range(steps):
        mbarrier.wait(filled.index(stage), phase)
        of_a = a_parts.index(stage * _GROUPS + GROUP)
        first = hopper.warpgroup_mma(of_a, _part_of_b(b_parts, 2 * stage), first, is_async=True)
        of_b = _part_of_b(b_parts, 2 * stage + 1)
        second = hopper.warpgroup_mma(of_a, of_b, second, is_async=True)
        hopper.warpgroup_mma_wait(2, (first, second))  # the last step's products are done
        release(emptied, previous(stage, filled.shape[0]), step > 0)
        stage, phase = advanced(stage, phase, filled.shape[0])
    first, second = hopper.warpgroup_mma_wait(0, (first, second))
    release(emptied, previous(stage, filled.shape[0]), True)
    return first, second, stage, phase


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
    output: gl.tuple, scales: gl.tuple, pipeline: gl.tuple, work: gl.tuple,
    GROUP: gl.constexpr, PARTS: gl.constexpr, ACTIVATION: gl.constexpr,
) -> None:  # fmt: skip
    filled, emptied = pipeline[2], pipeline[3]
    n, tiles, steps = work[2], work[3], work[4]
    stage, phase = gl.to_tensor(0), gl.to_tensor(0)
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        matrix, row, end, left, right = _place(tile, work, PARTS, ACTIVATION)
        row += GROUP * _PART_M
        if row < end:
            if scales[0] is None:
                first, second, stage, phase = _sums(pipeline, stage, phase, steps, GROUP)
            else:
                first, second, stage, phase = _scaled_sums(
                    pipeline, stage, phase, steps, scales, (matrix, row, end, left, right), n,
                    GROUP, PARTS, ACTIVATION,
                )  # fmt: skip
            if ACTIVATION != "":
                _write(activate(first, ACTIVATION) * second, output, row, end, left, n)
            else:
                _write(first, output, row, end, left, n)
                if PARTS > 1:
                    _write(second, output, row, end, right, n)
        else:
            for _step in range(steps):
                mbarrier.wait(filled.index(stage), phase)
                release(emptied, stage, True)
                stage, phase = advanced(stage, phase, filled.shape[0])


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
    STEP: gl.constexpr = a.block_type.shape[1]
    a_parts = gl.allocate_shared_memory(a.dtype, [STAGES * _GROUPS, _PART_M, STEP], a.layout)
    b_parts = gl.allocate_shared_memory(b.dtype, [STAGES * PARTS, 1, _PART_N, STEP], b.layout)
    filled = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    emptied = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(filled.index(stage), count=1)
        mbarrier.init(emptied.index(stage), count=_GROUPS)
    hopper.fence_async_shared()
    await_inputs(OVERLAP)
    if marks is not None:
        row_tiles = gl.load(marks + row_tiles)
    pipeline = a_parts, b_parts, filled, emptied
    grouping = offsets, groups, rows, column_tiles, by_column_tiles
    work = marks, grouping, n, row_tiles * column_tiles, steps
    output = c, c_row, bias, bias_n
    scales = scale_a, scale_a_row, scale_a_step, scale_b, scale_b_batch, scale_b_row, scale_b_step
    gl.warp_specialize(
        [
            (_multiply, (output, scales, pipeline, work, 0, PARTS, ACTIVATION)),
            (_multiply, (output, scales, pipeline, work, 1, PARTS, ACTIVATION)),
            (_load, (a, b, pipeline, work, PARTS, ACTIVATION)),
        ],
        [_GROUP_WARPS, 1],
        [240, 24],  # registers for each thread; the first group gets the 240 that are left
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
