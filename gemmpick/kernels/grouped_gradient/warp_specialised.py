"""The Gluon kernel, for Hopper. Its blocks are resident, and a tile's sum has one fixed order.

Some warps load, and two groups of four warps multiply. The groups share a large tile. Smaller
tiles go to them in turns, so that one stores its tile while the other has the matrix unit.
"""

import triton.experimental.gluon.language as gl
from triton.experimental import gluon
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import async_copy, mbarrier, tma

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.launch import Launch, Matrix
from gemmpick.kernels.common.division import blocks_in, divide, reciprocal
from gemmpick.kernels.common.stages import copy_async, group_barrier, release, tma_store
from gemmpick.kernels.common.tile import await_inputs
from gemmpick.kernels.common.tiles import Params
from gemmpick.kernels.grouped.device.schedule import end_of, place_in
from gemmpick.kernels.grouped.device.tile import halves
from gemmpick.kernels.grouped_gradient.device import OuterProducts, outer_launch
from gemmpick.kernels.grouped_gradient.windows import load_window, windows

_STEP, _PIECE = gl.constexpr(64), gl.constexpr(64)  # a group stores its sums as four square pieces
_RUN = gl.constexpr(4)  # steps
_GROUP_WARPS = gl.constexpr(4)
_SUMS_OF_A_GROUP = 4 * _PIECE.value**2


@gluon.jit
def _rows_of(tile: gl.tensor, work: gl.tuple) -> gl.tuple:
    offsets, groups, rows = work[0]
    group = divide(tile, work[4])
    return end_of(offsets, group - 1, groups, rows), end_of(offsets, group, groups, rows)


@gluon.jit
def _place(
    tile: gl.tensor, work: gl.tuple, BLOCK_M: gl.constexpr, BLOCK_N: gl.constexpr
) -> gl.tuple:
    """A tile's matrix, its corner there, and its steps. With no rows it takes one, of zeros."""
    _grouping, _tiles, m, group_tiles, by_group_tiles, column_tiles, by_column_tiles = work
    matrix = divide(tile, by_group_tiles)
    start, end = _rows_of(tile, work)
    row, across = place_in(tile - matrix * group_tiles, m, column_tiles, by_column_tiles, BLOCK_M)
    return matrix, row, across * BLOCK_N, blocks_in(gl.maximum(end - start, 1), _STEP)


@gluon.jit
def _stage_of(count: gl.tensor, STAGES: gl.constexpr) -> gl.tuple:
    """Of the step that has `count` steps before it in this block: its stage and its phase."""
    laps = gl.cast(gl.cast(count, gl.uint32) // STAGES, gl.int32)
    return count - laps * STAGES, laps & 1


@gluon.jit
def _pairs_of_run(order: gl.tensor, top: gl.tensor, end: gl.tensor) -> gl.tuple:
    """The order of each step's rows, with -1 from `end` on."""
    LAYOUT: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [_GROUP_WARPS, 1], [1, 0])
    pairs: gl.tuple = ()
    for j in gl.static_range(_RUN):
        if order is None:
            pairs += (top,)
        else:
            rows = top + j * _STEP + gl.arange(0, _STEP, gl.SliceLayout(1, LAYOUT))
            pairs += (gl.load(order + rows, rows < end, other=-1),)
    return pairs


@gluon.jit
def _fetch(source: gl.tuple, step: gl.tuple, column: gl.tensor, part: gl.base_value) -> None:
    matrix, apart, length, order, by_top_k = source
    pairs, top, end, arrival = step
    if order is None:
        load_window(matrix, top, end, column, arrival, part)
    else:  # Hopper's TMA cannot gather rows
        LAYOUT: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [_GROUP_WARPS, 1], [1, 0])
        columns = column + gl.arange(0, part.shape[1], gl.SliceLayout(0, LAYOUT))[None, :]
        pairs = pairs[:, None]
        starts = matrix + gl.cast(divide(gl.maximum(pairs, 0), by_top_k), gl.int64) * apart
        copy_async(part, starts + columns, (pairs >= 0) & (columns < length))


@gluon.jit
def _load(ring: gl.tuple, work: gl.tuple, a: gl.tuple, b: gl.tuple, SHARING: gl.constexpr) -> None:
    """Loading the order takes longer than a step, so it goes a run of steps ahead."""
    a_parts, b_parts, filled, emptied, _turns = ring
    HEIGHT: gl.constexpr = a_parts.shape[2]
    WIDTH: gl.constexpr = b_parts.shape[2]
    BY_TMA: gl.constexpr = (a[3] is None) * SHARING * HEIGHT + (b[3] is None) * WIDTH
    order = b[3] if a[3] is None else a[3]
    count = gl.to_tensor(0)
    next_start, next_end = _rows_of(gl.program_id(0), work)
    following = _pairs_of_run(order, next_start, next_end)
    for tile in range(gl.program_id(0), work[1], gl.num_programs(0)):
        _matrix, row, column, steps = _place(tile, work, SHARING * HEIGHT, WIDTH)
        start, end = next_start, next_end
        next_start, next_end = _rows_of(tile + gl.num_programs(0), work)
        for run in range(0, steps, _RUN):
            pairs, is_last = following, run + _RUN >= steps
            later = gl.where(is_last, next_start, start + (run + _RUN) * _STEP)
            following = _pairs_of_run(order, later, gl.where(is_last, next_end, end))
            for j in gl.static_range(_RUN):
                if run + j < steps:
                    stage, phase = _stage_of(count + run + j, filled.shape[0])
                    mbarrier.wait(emptied.index(stage), phase ^ 1)  # which a new barrier passes
                    mbarrier.expect(filled.index(stage), 2 * BY_TMA * _STEP)
                    step = pairs[j], start + (run + j) * _STEP, end, filled.index(stage)
                    for i in gl.static_range(SHARING):
                        _fetch(a, step, row + i * HEIGHT, a_parts.index(stage * SHARING + i))
                    _fetch(b, step, column, b_parts.index(stage))
                    if order is not None:
                        async_copy.mbarrier_arrive(filled.index(stage), increment_count=False)
        count += steps


@gluon.jit
def _sums(
    ring: gl.tuple, count: gl.tensor, steps: gl.tensor, GROUP: gl.constexpr, SHARING: gl.constexpr
) -> gl.tensor:
    a_parts, b_parts, filled, emptied, turns = ring
    STAGES: gl.constexpr = filled.shape[0]
    HEIGHT: gl.constexpr = a_parts.shape[2]
    WIDTH: gl.constexpr = b_parts.shape[2]
    LAYOUT: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [_GROUP_WARPS, 1], [16, WIDTH, 16])
    total = hopper.warpgroup_mma_init(gl.zeros((HEIGHT, WIDTH), gl.float32, LAYOUT))
    # With a way around this loop, the assembler waits for each product before it starts the next.
    for step in range(gl.maximum(steps, 1)):
        stage, phase = _stage_of(count + step, STAGES)
        left = a_parts.index(stage * SHARING + GROUP % SHARING).permute((1, 0))
        mbarrier.wait(filled.index(stage), phase)
        total = hopper.warpgroup_mma(left, b_parts.index(stage), total, is_async=True)
        hopper.warpgroup_mma_wait(1, (total,))  # this step's product stays in flight
        release(emptied, _stage_of(count + step - 1, STAGES)[0], step > 0)
    if SHARING == 1:
        release(turns, 1 - GROUP, True)
    total = hopper.warpgroup_mma_wait(0, (total,))
    release(emptied, _stage_of(count + steps - 1, STAGES)[0], True)
    return total


@gluon.jit
def _store(total: gl.tensor, c: gl.base_value, corner: gl.tuple, buffers: gl.base_value) -> None:
    BUFFERS: gl.constexpr = buffers.shape[0]
    ACROSS: gl.constexpr = total.shape[1] // _PIECE
    if ACROSS == 2:
        first, second = total.reshape(2, _PIECE, 2 * _PIECE).permute(1, 2, 0).split()
    else:
        first, second = halves(total)
    pieces = halves(first) + halves(second)
    for j in gl.static_range(4):
        if j == 0 or j >= BUFFERS:
            tma.store_wait(BUFFERS - 1 if j else 0)
            group_barrier()
        buffers.index(j % BUFFERS).store(pieces[j].to(c.dtype))
        hopper.fence_async_shared()
        group_barrier()
        at = [corner[0], corner[1] + j // ACROSS * _PIECE, corner[2] + j % ACROSS * _PIECE]
        tma_store(c, at, buffers.index(j % BUFFERS).reshape(c.block_shape))


@gluon.jit
def _multiply(
    ring: gl.tuple, work: gl.tuple, c: gl.base_value, buffers: gl.base_value,
    GROUP: gl.constexpr, SHARING: gl.constexpr,
) -> None:  # fmt: skip
    HEIGHT: gl.constexpr = ring[0].shape[2]
    WIDTH: gl.constexpr = ring[1].shape[2]
    count, turn = gl.to_tensor(0), gl.to_tensor(0)
    for tile in range(gl.program_id(0), work[1], gl.num_programs(0)):
        matrix, row, column, steps = _place(tile, work, SHARING * HEIGHT, WIDTH)
        if SHARING == 2 or turn & 1 == GROUP:
            if SHARING == 1:
                mbarrier.wait(ring[4].index(GROUP), (turn >> 1 & 1) ^ (1 - GROUP))
            corner = matrix, row + GROUP % SHARING * HEIGHT, column
            _store(_sums(ring, count, steps, GROUP, SHARING), c, corner, buffers)
        count += steps
        turn += 1
    tma.store_wait(0)


@gluon.jit
def specialised_outer_products(
    a: gl.base_value, a_row: gl.tensor, a_order: gl.tensor, m: gl.tensor,
    b: gl.base_value, b_row: gl.tensor, b_order: gl.tensor, n: gl.tensor,
    c: gl.base_value, rows: gl.tensor, offsets: gl.tensor, groups: gl.tensor, by_top_k: gl.tensor,
    group_tiles: gl.tensor, by_group_tiles: gl.tensor,
    column_tiles: gl.tensor, by_column_tiles: gl.tensor,
    BLOCK_M: gl.constexpr, BLOCK_N: gl.constexpr, SHARING: gl.constexpr, STAGES: gl.constexpr,
    BUFFERS: gl.constexpr, OVERLAP: gl.constexpr,
) -> None:  # fmt: skip
    """`SHARING` groups work on a tile. Each has `BUFFERS` for the pieces that it stores."""
    GATHERS: gl.constexpr = a_order is not None or b_order is not None
    WIDE: gl.constexpr = gl.NVMMASharedLayout(128, 16)
    HEIGHT: gl.constexpr = BLOCK_M // SHARING
    a_parts = gl.allocate_shared_memory(c.dtype, [STAGES * SHARING, _STEP, HEIGHT], WIDE)
    b_parts = gl.allocate_shared_memory(c.dtype, [STAGES, _STEP, BLOCK_N], WIDE)
    first = gl.allocate_shared_memory(c.dtype, [BUFFERS, _PIECE, _PIECE], WIDE)
    second = gl.allocate_shared_memory(c.dtype, [BUFFERS, _PIECE, _PIECE], WIDE)
    filled = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    emptied = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    turns = gl.allocate_shared_memory(gl.int64, [2, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(filled.index(stage), count=1 + GATHERS * 32 * _GROUP_WARPS)
        mbarrier.init(emptied.index(stage), count=SHARING)
    for group in gl.static_range(2):
        mbarrier.init(turns.index(group), count=1)
    hopper.fence_async_shared()
    ring, grouping = (a_parts, b_parts, filled, emptied, turns), (offsets, groups, rows)
    tiles = groups * group_tiles
    work = grouping, tiles, m, group_tiles, by_group_tiles, column_tiles, by_column_tiles
    of_a, of_b = (a, a_row, m, a_order, by_top_k), (b, b_row, n, b_order, by_top_k)
    await_inputs(OVERLAP)
    gl.warp_specialize(
        [
            (_multiply, (ring, work, c, first, 0, SHARING)),
            (_multiply, (ring, work, c, second, 1, SHARING)),
            (_load, (ring, work, of_a, of_b, SHARING)),
        ],
        [_GROUP_WARPS, _GROUP_WARPS if GATHERS else 1],
        [200, 104],  # registers for each thread; the first group gets the 200 that are left
    )


def specialised_outer_launch(params: Params, product: OuterProducts, gpu: Gpu) -> Launch:
    """It has the tiles and the arguments of the Triton kernel, and more."""
    plain, m, n = outer_launch(params, product, gpu), product.a.length, product.b.length
    sharing = params["block_m"] * params["block_n"] // _SUMS_OF_A_GROUP
    arguments = plain.arguments | {
        "c": Matrix(product.c, m, n, n, m * n).descriptor(product.groups, (_PIECE.value,) * 2),
        "by_group_tiles": reciprocal(plain.arguments["group_tiles"].value),
        "SHARING": sharing,
        "STAGES": params["stages"],
        "BUFFERS": params["buffers"],
    }
    if not product.a_order:
        arguments["a"] = windows(product.a, _STEP.value, params["block_m"] // sharing)
    if not product.b_order:
        arguments["b"] = windows(product.b, _STEP.value, params["block_n"])
    grid = min(plain.grid[0], gpu.sms), 1
    return Launch(specialised_outer_products, grid, arguments, _GROUP_WARPS.value)
