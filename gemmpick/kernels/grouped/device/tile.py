"""One tile of a grouped product, from any rows of A."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.launch import Descriptor, Size, Stride
from gemmpick.kernels.common.division import blocks_in
from gemmpick.kernels.common.loads import fetch, load
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.kernels.common.tile import overlaps
from gemmpick.kernels.common.tiles import Params
from gemmpick.kernels.grouped.product import SCALE_BLOCK, GroupedProduct

_SCALE_BLOCK = tl.constexpr(SCALE_BLOCK)


class Tiling(NamedTuple):
    """What is fixed when a kernel is compiled."""

    block_n: int  # columns of B
    block_k: int
    width: int  # columns of C: half of `block_n` where there is an activation
    tma: bool  # whether B is a descriptor
    b_along_k: bool
    stages: int
    by_channel: bool
    activation: str  # from here on, as in a `Gate`
    interleaved: bool
    alpha: float
    limit: float


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    """Half the instructions of `tl.sigmoid`, whose division takes care of denormals."""
    root = tl.rsqrt(1 + tl.exp2(x * -1.4426950408889634))
    return root * root


@triton.jit
def activate(gate: tl.tensor, NAME: tl.constexpr) -> tl.tensor:
    if NAME == "silu":
        result = gate * sigmoid(gate)
    elif NAME == "gelu":
        result = 0.5 * gate * (1 + tl.erf(gate * 0.7071067811865476))
    elif NAME == "gelu_tanh":
        result = gate * sigmoid(1.5957691216057308 * (gate + 0.044715 * gate * gate * gate))
    else:
        tl.static_assert(NAME == "relu")
        result = tl.where(gate < 0, 0.0, gate)
    return result


@triton.jit
def gated(gate: tl.tensor, up: tl.tensor, GATE: tl.constexpr) -> tl.tensor:
    ACTIVATION: tl.constexpr = GATE.activation
    if ACTIVATION == "clamped_swiglu":  # a NaN passes through these, as through torch's clamp
        gate = tl.where(gate > GATE.limit, GATE.limit, gate)
        up = tl.where(up > GATE.limit, GATE.limit, tl.where(up < -GATE.limit, -GATE.limit, up))
        result = gate * sigmoid(GATE.alpha * gate) * (up + 1)
    else:
        result = activate(gate, ACTIVATION) * up
    return result


@triton.jit
def halves(values: tl.tensor) -> tl.tensor:
    """The left and right halves of a tile."""
    return values.reshape(values.shape[0], 2, values.shape[1] // 2).permute(0, 2, 1).split()


@triton.jit
def _along(vector: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    return tl.expand_dims(vector, 1 if ROWS else 0)


@triton.jit
def gather_step(
    starts: tl.tensor, present: tl.tensor, first: tl.tensor, k: tl.tensor,
    BLOCK_K: tl.constexpr, K_LAST: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """One step's block of the rows that begin at `starts`, with K as its last axis or its first."""
    inner = _along(tl.arange(0, BLOCK_K), not K_LAST)
    inside = _along(present, K_LAST) & (inner < k - first)
    return tl.load(_along(starts, K_LAST) + inner + first, inside, other=0.0)


@triton.jit
def channels_of(
    lanes: tl.tensor, column: tl.tensor, n: tl.tensor, TILING: tl.constexpr
) -> tl.tensor:
    """The column of B that each of a tile's `lanes` takes, and the column of C that it goes to."""
    columns = column + lanes % TILING.width
    if TILING.interleaved:
        channels = lanes // TILING.width + 2 * columns
    else:
        channels = lanes // TILING.width * n + columns
    return channels, columns


@triton.jit
def weights_step(
    weights: tl.tensor, group: tl.tensor, column: tl.tensor, first: tl.tensor,
    TILING: tl.constexpr, K_LAST: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """One step's block of B. With an activation, half is the gate's and half is the other's."""
    b, b_row, b_batch, n, k = weights
    if TILING.tma and TILING.activation != "":
        tl.static_assert(not K_LAST, "swapped, the block would pass through registers")
        block = b.load([group, 0, column, first]).reshape(TILING.block_n, TILING.block_k).trans()
    elif TILING.tma:
        block = fetch(b, group, column, first, TILING.b_along_k, K_LAST)
    elif TILING.activation != "":
        rows, columns = channels_of(tl.arange(0, TILING.block_n), column, n, TILING)
        rows = rows.to(tl.int64)
        starts = b + group.to(tl.int64) * b_batch + rows * b_row
        block = gather_step(starts, columns < n, first, k, TILING.block_k, K_LAST)
    else:
        block = load(
            b + group.to(tl.int64) * b_batch, b_row, column, n, first, k,
            TILING.block_n, TILING.block_k, TILING.b_along_k, K_LAST,
        )  # fmt: skip
    return block


@triton.jit
def factors_of(
    of_a: tl.tensor, scales: tl.tensor, group: tl.tensor, column: tl.tensor, n: tl.tensor,
    step: tl.tensor, TILING: tl.constexpr, SWAP: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """What one step's sums are multiplied by, given A's scales. A step is one block of scales."""
    tl.static_assert(TILING.block_k == _SCALE_BLOCK and TILING.width <= _SCALE_BLOCK)
    _, _, scale_b, scale_b_batch, scale_b_row, scale_b_step = scales
    # B's one scale is loaded for each row, because the compiler pipelines no scalar load.
    scale_b += group * scale_b_batch + step * scale_b_step + tl.zeros(of_a.shape, tl.int32)
    factors = _along(of_a * tl.load(scale_b + column // _SCALE_BLOCK * scale_b_row), not SWAP)
    if TILING.activation != "":
        later = of_a * tl.load(scale_b + (n + column) // _SCALE_BLOCK * scale_b_row)
        is_gate = _along(tl.arange(0, TILING.block_n) < TILING.width, SWAP)
        factors = tl.where(is_gate, factors, _along(later, not SWAP))
    return factors


@triton.jit
def multiply(
    a: tl.tensor, a_row: tl.tensor, a_rows: tl.tensor, present: tl.tensor, first_row: tl.tensor,
    weights: tl.tensor, scales: tl.tensor, group: tl.tensor, column: tl.tensor,
    TILING: tl.constexpr, SWAP: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Float32 sums. `a_rows` must lie inside A. With a `first_row`, A is a descriptor."""
    BLOCK_M: tl.constexpr = a_rows.shape[0]
    BLOCK_N: tl.constexpr = TILING.block_n
    SCALED: tl.constexpr = scales[0] is not None and not TILING.by_channel
    total = tl.zeros((BLOCK_N, BLOCK_M) if SWAP else (BLOCK_M, BLOCK_N), tl.float32)
    steps = blocks_in(weights[4], TILING.block_k)
    # Only a loop that states its stages has its scales loaded ahead.
    for step in tl.range(0, steps, num_stages=TILING.stages if SCALED else None):
        first = step * TILING.block_k
        of_b = weights_step(weights, group, column, first, TILING, SWAP)
        if first_row is not None:
            of_a = fetch(a, 0, first_row, first, True, not SWAP)
        else:
            starts = a + a_rows.to(tl.int64) * a_row
            of_a = gather_step(starts, present, first, weights[4], TILING.block_k, not SWAP)
        left = of_b if SWAP else of_a
        right = of_a if SWAP else of_b
        if SCALED:
            of_rows = tl.load(scales[0] + step * scales[1] + a_rows)
            factors = factors_of(of_rows, scales, group, column, weights[3], step, TILING, SWAP)
            total += tl.dot(left, right) * factors
        elif TILING.by_channel:  # the matrix unit keeps about 14 bits of a sum of fp8
            total = tl.dot(left, right, total, max_num_imprecise_acc=_SCALE_BLOCK)
        else:
            total = tl.dot(left, right, total)
    if SWAP:
        total = tl.trans(total)
    return total


@triton.jit
def write_rows(
    values: tl.tensor, c: tl.tensor, c_row: tl.tensor, rows: tl.tensor, present: tl.tensor,
    column: tl.tensor, n: tl.tensor,
) -> None:  # fmt: skip
    columns = column + tl.arange(0, values.shape[1])[None, :]
    pointers = c + rows.to(tl.int64)[:, None] * c_row + columns
    tl.store(pointers, values.to(c.dtype.element_ty), present[:, None] & (columns < n))


@triton.jit
def finish(
    total: tl.tensor, scales: tl.tensor, bias: tl.tensor, a_rows: tl.tensor, group: tl.tensor,
    across: tl.tensor, n: tl.tensor, TILING: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """The tile of C that these sums give."""
    if TILING.by_channel or bias is not None:
        lanes = tl.arange(0, TILING.block_n)
        channels, columns = channels_of(lanes, across * TILING.width, n, TILING)
        if TILING.by_channel:
            scale_a, _, scale_b, scale_b_batch, scale_b_row, _ = scales
            scale_b += group * scale_b_batch + channels * scale_b_row
            total *= tl.load(scale_a + a_rows)[:, None] * tl.load(scale_b, columns < n)[None, :]
        if bias is not None:
            bias += group.to(tl.int64) * (TILING.block_n // TILING.width * n)
            total += tl.load(bias + channels, columns < n).to(tl.float32)[None, :]
    if TILING.activation != "":
        gate, up = halves(total)
        total = gated(gate, up, TILING)
    return total


def width_of(params: Params, product: GroupedProduct) -> int:
    return params["block_n"] // 2 if product.activation else params["block_n"]


def column_tiles(params: Params, product: GroupedProduct) -> int:
    return ceil_div(product.n, width_of(params, product))


def tile_arguments(params: Params, product: GroupedProduct, gpu: Gpu) -> dict[str, Any]:
    """The arguments of a kernel that calls `multiply` and `write_rows`."""
    tma, width = bool(params.get("tma")), width_of(params, product)
    tiling = Tiling(
        params["block_n"], params["block_k"], width, tma, product.b_along_k, params["stages"],
        bool(product.scales and product.scales.by_channel), *product.gate,
    )  # fmt: skip
    arguments: dict[str, Any] = {
        **product.a.arguments("a"),
        **product.b.arguments("b"),
        **product.c.arguments("c"),
        "n": Size(product.n, product.c.vector),
        "k": Size(product.k, product.a.vector),
        **scale_arguments(product),
        "bias": product.bias,
        "TILING": tiling,
        "BLOCK_M": params["block_m"],
        "SWAP": bool(params.get("swap")),
        "OVERLAP": overlaps(gpu),
    }
    if tma:
        arguments["b"] = _descriptor_of_b(product, tiling)
    return arguments


def scale_arguments(product: GroupedProduct) -> dict[str, Any]:
    scales = product.scales
    names = "scale_a_row", "scale_a_step", "scale_b_batch", "scale_b_row", "scale_b_step"
    strides = map(Stride, (*scales.a_strides, *scales.b_strides) if scales else (0,) * len(names))
    pointers = {"scale_a": scales and scales.a, "scale_b": scales and scales.b}
    return pointers | dict(zip(names, strides, strict=True))


def _descriptor_of_b(product: GroupedProduct, tiling: Tiling) -> Descriptor:
    b, block = product.b, (tiling.width, tiling.block_k)
    if not product.activation:
        return b.descriptor(product.groups, block if product.b_along_k else block[::-1])
    to_other, to_next = (1, 2) if tiling.interleaved else (product.n, 1)
    strides = b.batch_stride, to_other * b.row_stride, to_next * b.row_stride, 1
    return Descriptor(b.pointer, (product.groups, 2, product.n, product.k), strides, (1, 2, *block))
