"""A grouped GEMM whose groups are given by their offsets."""

from typing import NamedTuple

import triton
import triton.language as tl

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.launch import Launch, Pointer, Size
from gemmpick.kernels.common.division import reciprocal
from gemmpick.kernels.common.tile import await_inputs
from gemmpick.kernels.common.tiles import Params
from gemmpick.kernels.grouped.device.schedule import (
    end_of,
    lanes_for,
    locate,
    most_row_tiles,
    survey,
)
from gemmpick.kernels.grouped.device.tile import (
    column_tiles,
    finish,
    halves,
    multiply,
    tile_arguments,
    write_rows,
)
from gemmpick.kernels.grouped.product import GroupedProduct

_CLEARED = tl.constexpr(1024)


class Grouping(NamedTuple):
    """Row i of C comes from row gather[i] of A."""

    offsets: Pointer  # int32: where each group ends
    gather: Pointer | None = None
    clears: bool = False  # whether the rows of C after the last group become zeros


@triton.jit
def rows_of(row: tl.tensor, end: tl.tensor, order: tl.tensor, HEIGHT: tl.constexpr) -> tl.tensor:
    """A row that is not present repeats the last one."""
    rows = row + tl.arange(0, HEIGHT)
    present = rows < end
    rows = tl.minimum(rows, end - 1)
    if order is not None:
        rows = tl.load(order + rows)
    return rows, present


@triton.jit
def _tile(
    a: tl.tensor, a_row: tl.tensor, weights: tl.tensor, scales: tl.tensor, bias: tl.tensor,
    c: tl.tensor, c_row: tl.tensor, gather: tl.tensor,
    place: tl.tensor, TILING: tl.constexpr, HEIGHT: tl.constexpr, SWAP: tl.constexpr,
    TMA_A: tl.constexpr,
) -> None:  # fmt: skip
    group, row, end, across = place
    column = across * TILING.width
    a_rows, present = rows_of(row, end, gather, HEIGHT)
    c_rows, present = rows_of(row, end, None, HEIGHT)
    total = multiply(
        a, a_row, a_rows, present, row if TMA_A else None, weights, scales, group, column,
        TILING, SWAP,
    )  # fmt: skip
    values = finish(total, scales, bias, a_rows, group, across, weights[3], TILING)
    write_rows(values, c, c_row, c_rows, present, column, weights[3])


@triton.jit
def grouped_gemm(
    a: tl.tensor, a_tiles: tl.tensor, a_row: tl.tensor,
    b: tl.tensor, b_row: tl.tensor, b_batch: tl.tensor, c: tl.tensor, c_row: tl.tensor,
    rows: tl.tensor, n: tl.tensor, k: tl.tensor, offsets: tl.tensor, groups: tl.tensor,
    row_tiles: tl.tensor, column_tiles: tl.tensor, by_column_tiles: tl.tensor, gather: tl.tensor,
    scale_a: tl.tensor, scale_a_step: tl.tensor,
    scale_b: tl.tensor, scale_b_batch: tl.tensor, scale_b_row: tl.tensor, scale_b_step: tl.tensor,
    bias: tl.tensor,
    TILING: tl.constexpr, BLOCK_M: tl.constexpr, SWAP: tl.constexpr, TAIL: tl.constexpr,
    FLATTEN: tl.constexpr, LANES: tl.constexpr, CLEAR: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    weights = b, b_row, b_batch, n, k
    scales = scale_a, scale_a_step, scale_b, scale_b_batch, scale_b_row, scale_b_step
    grouping = offsets, groups, rows, column_tiles, by_column_tiles
    block, blocks = tl.program_id(0), tl.num_programs(0)
    if scale_a is None:
        await_inputs(OVERLAP)
        marks, needed = survey(offsets, groups, rows, BLOCK_M, LANES)
    else:  # the kernel that quantises A has waited for the offsets. L1 may hold an earlier call's.
        marks, needed = survey(offsets, groups, rows, BLOCK_M, LANES, ".cg")
        await_inputs(OVERLAP)
    tiles = tl.minimum(needed, row_tiles) * column_tiles
    if FLATTEN:  # the next tile is loaded while this one is stored
        stored = block - blocks
        for tile in tl.range(block, tiles, blocks, flatten=True):
            group, row, end, across = locate(tile, marks, grouping, BLOCK_M)
            a_rows, present = rows_of(row, end, None, BLOCK_M)
            total = multiply(
                a_tiles, a_row, a_rows, present, row, weights, scales, group,
                across * TILING.width, TILING, SWAP,
            )  # fmt: skip
            # The stores count tiles on their own. Sharing the loads' counter would stall them.
            stored += blocks
            group, row, end, across = locate(stored, marks, grouping, BLOCK_M)
            c_rows, present = rows_of(row, end, None, BLOCK_M)
            values = finish(total, scales, bias, c_rows, group, across, n, TILING)
            left, right = halves(values)  # half the staging memory
            column = across * TILING.width
            write_rows(left, c, c_row, c_rows, present, column, n)
            write_rows(right, c, c_row, c_rows, present, column + TILING.width // 2, n)
    else:
        for tile in tl.range(block, tiles, blocks, num_stages=1, disable_licm=True):
            place = locate(tile, marks, grouping, BLOCK_M)
            if TAIL > 0 and place[2] - place[1] <= TAIL:  # a group's last few rows
                _tile(
                    a, a_row, weights, scales, bias, c, c_row, gather, place,
                    TILING, TAIL, SWAP, False,
                )  # fmt: skip
            else:
                _tile(
                    a if a_tiles is None else a_tiles, a_row, weights, scales, bias, c, c_row,
                    gather, place, TILING, BLOCK_M, SWAP, a_tiles is not None,
                )  # fmt: skip
    if CLEAR:
        for unused in range(end_of(offsets, groups - 1, groups, rows) + block, rows, blocks):
            for first in range(0, n, _CLEARED):
                columns = first + tl.arange(0, _CLEARED)
                tl.store(c + tl.cast(unused, tl.int64) * c_row + columns, 0.0, columns < n)


def grouped_launch(params: Params, product: GroupedProduct, grouping: Grouping, gpu: Gpu) -> Launch:
    down = most_row_tiles(product.rows, product.groups, params["block_m"])
    across = column_tiles(params, product)
    by_tma = params.get("tma") and not grouping.gather  # Hopper's TMA cannot gather rows
    block = params["block_m"], params["block_k"]
    arguments = tile_arguments(params, product, gpu) | {
        "a_tiles": product.a.descriptor(1, block) if by_tma else None,
        "rows": Size(product.rows),
        "offsets": grouping.offsets,
        "groups": Size(product.groups),
        "row_tiles": Size(down),
        "column_tiles": Size(across),
        "by_column_tiles": reciprocal(across),
        "gather": grouping.gather,
        "TAIL": params.get("tail", 0),
        "FLATTEN": bool(params.get("flatten")),
        "LANES": lanes_for(product.groups),
        "CLEAR": grouping.clears,
    }
    blocks = down * across
    if "persistent" in params:
        blocks = min(blocks, params["persistent"] * gpu.sms)
    return Launch(grouped_gemm, (blocks, 1), arguments, params["warps"], params["stages"])
