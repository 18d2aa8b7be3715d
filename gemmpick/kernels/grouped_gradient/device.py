"""The Triton kernel. One block sums a tile over all of its group's rows, in a fixed order."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.launch import Launch, Matrix, Pointer, Size
from gemmpick.kernels.common.division import divide, reciprocal
from gemmpick.kernels.common.loads import fetch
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
    matrix: tl.tensor, tiles: tl.tensor, order: tl.tensor, place: tl.tensor,
    first: tl.tensor, end: tl.tensor, BLOCK_K: tl.constexpr, WIDTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """The rows from `first`, with zeros from `end` on. With `tiles`, they all lie before `end`."""
    apart, length, column, by_top_k = place
    if tiles is not None:
        block = fetch(tiles, 0, column, first, False, False)
    else:
        rows, columns = first + tl.arange(0, BLOCK_K), column + tl.arange(0, WIDTH)[None, :]
        present = rows < end
        if order is not None:
            rows = divide(tl.load(order + rows, present, other=0), by_top_k)
        pointers = matrix + rows.to(tl.int64)[:, None] * apart + columns
        block = tl.load(pointers, present[:, None] & (columns < length), other=0.0)
    return block


@triton.jit
def outer_products(
    a: tl.tensor, a_tiles: tl.tensor, a_row: tl.tensor, a_order: tl.tensor, m: tl.tensor,
    b: tl.tensor, b_tiles: tl.tensor, b_row: tl.tensor, b_order: tl.tensor, n: tl.tensor,
    c: tl.tensor, rows: tl.tensor, offsets: tl.tensor, groups: tl.tensor, by_top_k: tl.tensor,
    group_tiles: tl.tensor, column_tiles: tl.tensor, by_column_tiles: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    TMA: tl.constexpr = a_tiles is not None or b_tiles is not None
    block, blocks = tl.program_id(0), tl.num_programs(0)
    await_inputs(OVERLAP)
    for tile in tl.range(block, groups * group_tiles, blocks, num_stages=1, disable_licm=True):
        group = tile // group_tiles
        row, across = place_in(tile % group_tiles, m, column_tiles, by_column_tiles, BLOCK_M)
        in_a, in_b = (a_row, m, row, by_top_k), (b_row, n, across * BLOCK_N, by_top_k)
        start = end_of(offsets, group - 1, groups, rows)
        end = tl.maximum(end_of(offsets, group, groups, rows), start)
        # TMA cannot stop at a group's end, so it loads only whole steps.
        last = end - (end - start) % BLOCK_K if TMA else end
        total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        for first in range(start, last, BLOCK_K):
            left = _step(a, a_tiles, a_order, in_a, first, end, BLOCK_K, BLOCK_M)
            right = _step(b, b_tiles, b_order, in_b, first, end, BLOCK_K, BLOCK_N)
            total = tl.dot(tl.trans(left), right, total)
        if TMA and last < end:
            left = _step(a, None, a_order, in_a, last, end, BLOCK_K, BLOCK_M)
            right = _step(b, None, b_order, in_b, last, end, BLOCK_K, BLOCK_N)
            total = tl.dot(tl.trans(left), right, total)
        c_rows = row + tl.arange(0, BLOCK_M)
        write_rows(total, c, n, group * m + c_rows, c_rows < m, across * BLOCK_N, n)


def outer_launch(params: Params, product: OuterProducts, gpu: Gpu) -> Launch:
    a, b, step = product.a, product.b, params["block_k"]
    across = ceil_div(b.length, params["block_n"])
    group_tiles = ceil_div(a.length, params["block_m"]) * across
    arguments: dict[str, Any] = {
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
        "BLOCK_K": step,
        "OVERLAP": overlaps(gpu),
    }
    for name, matrix, order, width in (
        ("a", a, product.a_order, params["block_m"]),
        ("b", b, product.b_order, params["block_n"]),
    ):
        by_tma = params.get("tma") and not order  # Hopper's TMA cannot gather rows
        tiles = matrix.descriptor(1, (step, width)) if by_tma else None
        arguments |= matrix.arguments(name) | {f"{name}_tiles": tiles, f"{name}_order": order}
    blocks = product.groups * group_tiles
    if "persistent" in params:
        blocks = min(blocks, params["persistent"] * gpu.sms)
    stages = params["stages"]
    if product.a_order or product.b_order:  # Triton gives half of the stages to loading the order
        stages = 2 * stages - 1
    return Launch(outer_products, (blocks, 1), arguments, params["warps"], stages)
