"""The two GEMMs that gather tokens, with the activation or its derivative fused into them."""

import triton
import triton.language as tl

from gemmpick.kernels.common.division import divide
from gemmpick.kernels.common.tile import await_inputs
from gemmpick.kernels.grouped.device.gemm import rows_of
from gemmpick.kernels.grouped.device.schedule import locate, survey
from gemmpick.kernels.grouped.device.tile import activate, halves, multiply, sigmoid, write_rows

PAIRS_OF_A_BLOCK = tl.constexpr(256)


@triton.jit
def _slope(gate: tl.tensor, NAME: tl.constexpr) -> tl.tensor:
    """The derivative of `activate`."""
    if NAME == "silu":
        share = sigmoid(gate)
        result = share + gate * share * (1 - share)
    elif NAME == "gelu":
        density = 0.3989422804014327 * tl.exp(-0.5 * gate * gate)
        result = 0.5 * (1 + tl.erf(gate * 0.7071067811865476)) + gate * density
    elif NAME == "gelu_tanh":
        scaled = 1.5957691216057308 * gate
        share = sigmoid(scaled * (1 + 0.044715 * gate * gate))
        result = share + share * (1 - share) * scaled * (1 + 0.134145 * gate * gate)
    else:
        tl.static_assert(NAME == "relu")
        result = tl.where(gate <= 0, 0.0, 1.0)
    return result


@triton.jit
def _through_gate(
    of_inner: tl.tensor, weight: tl.tensor, memory: tl.tensor, rows: tl.tensor, present: tl.tensor,
    column: tl.tensor, n: tl.tensor, ACTIVATION: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Writes the gradient of these columns' sums. Gives their part of each weight's gradient."""
    sums, of_sums, weighted, writes_weighted = memory
    columns = column + tl.arange(0, of_inner.shape[1])[None, :]
    sums += rows.to(tl.int64)[:, None] * (2 * n) + columns
    gate = tl.load(sums, columns < n, other=0.0).to(tl.float32)
    up = tl.load(sums + n, columns < n, other=0.0).to(tl.float32)
    active = activate(gate, ACTIVATION)
    part = tl.sum(of_inner * active * up, 1)
    if writes_weighted != 0:
        write_rows(active * up * weight, weighted, n, rows, present, column, n)
    of_inner *= weight
    write_rows(of_inner * active, of_sums + n, 2 * n, rows, present, column, n)
    write_rows(of_inner * up * _slope(gate, ACTIVATION), of_sums, 2 * n, rows, present, column, n)
    return part


@triton.jit
def gated_gemm(
    a: tl.tensor, a_row: tl.tensor, b: tl.tensor, b_row: tl.tensor, b_batch: tl.tensor,
    c: tl.tensor, rows: tl.tensor, n: tl.tensor, k: tl.tensor, offsets: tl.tensor,
    groups: tl.tensor, row_tiles: tl.tensor, column_tiles: tl.tensor, by_column_tiles: tl.tensor,
    order: tl.tensor, by_top_k: tl.tensor, sums: tl.tensor, weights: tl.tensor,
    weighted: tl.tensor, writes_weighted: tl.tensor, parts: tl.tensor,
    TILING: tl.constexpr, BLOCK_M: tl.constexpr, LANES: tl.constexpr, ACTIVATION: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """With `parts` it is `down_input`, which reads the sums. Without, `gate_up` writes them."""
    grouping = offsets, groups, rows, column_tiles, by_column_tiles
    await_inputs(OVERLAP)
    marks, needed = survey(offsets, groups, rows, BLOCK_M, LANES)
    if tl.program_id(0) < tl.minimum(needed, row_tiles) * column_tiles:
        group, row, end, across = locate(tl.program_id(0), marks, grouping, BLOCK_M)
        column = across * TILING.width
        c_rows, present = rows_of(row, end, None, BLOCK_M)
        pairs = tl.load(order + c_rows)
        total = multiply(
            a, a_row, divide(pairs, by_top_k), present, None, (b, b_row, b_batch, n, k), (None,),
            group, column, TILING, False,
        )  # fmt: skip
        left, right = halves(total)
        if parts is None:
            write_rows(left, sums, 2 * n, c_rows, present, column, n)
            write_rows(right, sums + n, 2 * n, c_rows, present, column, n)
            write_rows(activate(left, ACTIVATION) * right, c, n, c_rows, present, column, n)
        else:  # a quarter at a time, which needs fewer registers
            weight, memory = tl.load(weights + pairs)[:, None], (sums, c, weighted, writes_weighted)
            quarters, part = halves(left) + halves(right), tl.zeros((BLOCK_M,), tl.float32)
            for at in tl.static_range(4):
                first = column + at * (TILING.width // 4)
                part += _through_gate(
                    quarters[at], weight, memory, c_rows, present, first, n, ACTIVATION
                )
            tl.store(parts + across.to(tl.int64) * rows + c_rows, part, present)


@triton.jit
def sum_parts(
    parts: tl.tensor, column_tiles: tl.tensor, rows: tl.tensor, places: tl.tensor,
    of_weights: tl.tensor, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """Adds up each pair's parts in a fixed order. A pair with no place gets zero."""
    pairs = tl.program_id(0) * PAIRS_OF_A_BLOCK + tl.arange(0, PAIRS_OF_A_BLOCK)
    await_inputs(OVERLAP)
    place = tl.load(places + pairs, pairs < rows, other=-1)
    total = tl.zeros((PAIRS_OF_A_BLOCK,), tl.float32)
    for across in range(column_tiles):
        total += tl.load(parts + tl.cast(across, tl.int64) * rows + place, place >= 0, other=0.0)
    tl.store(of_weights + pairs, total, pairs < rows)
