"""The Triton kernel, for any card. A block sums a tile over all its group's rows, in order."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.launch import Launch, Matrix, Pointer, Size
from gemmpick.kernels.common.division import divide, reciprocal
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.kernels.common.tile import await_inputs, overlaps
from gemmpick.kernels.common.tiles import Params
from gemmpick.kernels.grouped.device.schedule import end_of, place_in
from gemmpick.kernels.grouped.device.tile import write_rows


class OuterProducts(NamedTuple):
    """With an order, row i of that operand is row `order[i] // top_k` of its matrix."""

    rows: int
    groups: int
    a: Matrix
    b: Matrix
    c: Pointer  # contiguous
    offsets: Pointer
    a_order: Pointer | None = None
    b_order: Pointer | None = None
    top_k: int = 1


@triton.jit
def _step(
    matrix: tl.tensor, order: tl.tensor, place: tl.tensor, first: tl.tensor, end: tl.tensor,
    BLOCK_K: tl.constexpr, WIDTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """The rows from `first`, with zeros from `end` on."""
    apart, length, column, by_top_k = place
    rows, columns = first + tl.arange(0, BLOCK_K), column + tl.arange(0, WIDTH)[None, :]
    present = rows < end
    if order is not None:
        rows = divide(tl.load(order + rows, present, other=0), by_top_k)
    pointers = matrix + rows.to(tl.int64)[:, None] * apart + columns
    return tl.load(pointers, present[:, None] & (columns < length), other=0.0)


@triton.jit
def outer_products(
    a: tl.tensor, a_row: tl.tensor, a_order: tl.tensor, m: tl.tensor,
    b: tl.tensor, b_row: tl.tensor, b_order: tl.tensor, n: tl.tensor,
    c: tl.tensor, rows: tl.tensor, offsets: tl.tensor, groups: tl.tensor, by_top_k: tl.tensor,
    group_tiles: tl.tensor, column_tiles: tl.tensor, by_column_tiles: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    group, tile = tl.program_id(0) // group_tiles, tl.program_id(0) % group_tiles
    row, across = place_in(tile, m, column_tiles, by_column_tiles, BLOCK_M)
    in_a, in_b = (a_row, m, row, by_top_k), (b_row, n, across * BLOCK_N, by_top_k)
    await_inputs(OVERLAP)
    start, end = end_of(offsets, group - 1, groups, rows), end_of(offsets, group, groups, rows)
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for first in range(start, end, BLOCK_K):
        left = _step(a, a_order, in_a, first, end, BLOCK_K, BLOCK_M)
        right = _step(b, b_order, in_b, first, end, BLOCK_K, BLOCK_N)
        total = tl.dot(tl.trans(left), right, total)
    c_rows = row + tl.arange(0, BLOCK_M)
    write_rows(total, c, n, group * m + c_rows, c_rows < m, across * BLOCK_N, n)


def outer_launch(params: Params, product: OuterProducts, gpu: Gpu) -> Launch:
    a, b = product.a, product.b
    across = ceil_div(b.length, params["block_n"])
    group_tiles = ceil_div(a.length, params["block_m"]) * across
    arguments: dict[str, Any] = {
        **a.arguments("a"),
        **b.arguments("b"),
        "a_order": product.a_order,
        "b_order": product.b_order,
        "m": Size(a.length, a.vector),
        "n": Size(b.length, b.vector),
        "c": product.c,
        "rows": Size(product.rows),
        "offsets": product.offsets,
        "groups": Size(product.groups),
        "by_top_k": reciprocal(product.top_k),
        "group_tiles": Size(group_tiles),
        "column_tiles": Size(across),
        "by_column_tiles": reciprocal(across),
        "BLOCK_M": params["block_m"],
        "BLOCK_N": params["block_n"],
        "BLOCK_K": params["block_k"],
        "OVERLAP": overlaps(gpu),
    }
    stages = params["stages"]
    if product.a_order or product.b_order:  # Triton gives half of the stages to loading the order
        stages = 2 * stages - 1
    return Launch(
        outer_products, (product.groups * group_tiles, 1), arguments, params["warps"], stages
    )
