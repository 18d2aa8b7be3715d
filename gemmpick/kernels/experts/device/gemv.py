"""For a few tokens: each GEMM in one launch, which reads a matrix once for each of its pairs.

Sorting, quantising and the weighted sum happen in the same kernels. They use no matrix unit.
"""

import triton
import triton.language as tl

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.launch import Launch, Matrix, Pointer, Size, Stride
from gemmpick.kernels.block_scaled.device.packing import fitted_to_fp8
from gemmpick.kernels.common.division import divide, reciprocal
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.kernels.common.tile import await_inputs, overlaps
from gemmpick.kernels.common.tiles import Params
from gemmpick.kernels.experts.device.inputs import (
    OFFSETS,
    PLACES,
    bias_of,
    id_arguments,
    load_either,
    load_ids,
    weight_arguments,
)
from gemmpick.kernels.experts.device.prefetching import prefetch, spread_lanes
from gemmpick.kernels.experts.device.quantising import scales_of_rows
from gemmpick.kernels.experts.device.sorting import precedes
from gemmpick.kernels.experts.operands import ExpertsForm, ExpertsSlot
from gemmpick.kernels.experts.problem import GATE_UP, ExpertsGemm
from gemmpick.kernels.grouped.device.tile import gated
from gemmpick.kernels.grouped.product import SCALE_BLOCK

MOST_PAIRS, MOST_TOP_K = 64, 16
_MOST_PAIRS, _SCALE_BLOCK = tl.constexpr(MOST_PAIRS), tl.constexpr(SCALE_BLOCK)


@triton.jit
def _products(
    a: tl.tensor, a_rows: tl.tensor, matrices: tl.tensor, ids: tl.tensor, b_rows: tl.tensor,
    present: tl.tensor, k: tl.tensor, WIDTH: tl.constexpr, BLOCK_K: tl.constexpr,
    APART: tl.constexpr, BY_CHANNEL: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Multiplies each of `a_rows` by WIDTH rows of its expert's matrix, which start at `b_rows`.

    Those are APART rows apart. The result is len(a_rows) by WIDTH, and zero where not `present`.
    """
    b, b_row, b_batch, scale, scale_batch, scale_row, scale_step = matrices
    BLOCKS: tl.constexpr = BLOCK_K // _SCALE_BLOCK
    # The axes are the blocks of K, A's rows, B's rows, and the elements of a block. In this order
    # a thread holds the same elements of A and of every row of B.
    ids, b_rows = ids.to(tl.int64)[None, :, None, None], b_rows.to(tl.int64)[None, :, None, None]
    present = present[None, :, None, None]
    a += a_rows.to(tl.int64)[None, :, None, None] * k
    b += ids * b_batch + (b_rows + APART * tl.arange(0, WIDTH)[None, None, :, None]) * b_row
    if BY_CHANNEL:
        scales_a, inverses = scales_of_rows(a, present, k, BLOCK_K)
        channels = b_rows + APART * tl.arange(0, WIDTH)[None, None, :, None]
        factors = scales_a * tl.load(scale + ids * scale_batch + channels * scale_row, present, 0.0)
    total = tl.zeros((BLOCKS, a_rows.shape[0], WIDTH, _SCALE_BLOCK), tl.float32)
    for first in range(0, k, BLOCK_K):
        blocks = first // _SCALE_BLOCK + tl.arange(0, BLOCKS)[:, None, None, None]
        inner = blocks * _SCALE_BLOCK + tl.arange(0, _SCALE_BLOCK)[None, None, None, :]
        inside = present & (inner < k)
        of_b = tl.load(b + inner, inside, other=0.0, eviction_policy="evict_first")
        of_a = tl.load(a + inner, inside, other=0.0).to(tl.float32)
        if BY_CHANNEL:
            of_a = (of_a * inverses).to(tl.float8e4nv).to(tl.float32)
        elif scale is not None:
            at = ids * scale_batch + b_rows // _SCALE_BLOCK * scale_row + blocks * scale_step
            scales_b = tl.load(scale + at, present & (blocks * _SCALE_BLOCK < k), other=0.0)
            fitted, scales_a = fitted_to_fp8(of_a)
            of_a = fitted.to(tl.float8e4nv).to(tl.float32) * (scales_a * scales_b)
        total += of_b.to(tl.float32) * of_a
    products = tl.sum(tl.sum(total, 3), 0)
    if BY_CHANNEL:
        products *= factors.reshape(products.shape)
    return products


@triton.jit
def gate_up_gemv(
    a: tl.tensor, b: tl.tensor, b_row: tl.tensor, b_batch: tl.tensor, c: tl.tensor,
    scale: tl.tensor, scale_batch: tl.tensor, scale_row: tl.tensor, scale_step: tl.tensor,
    n: tl.tensor, k: tl.tensor, ids64: tl.tensor, ids32: tl.tensor, ids_are_wide: tl.tensor,
    pairs: tl.tensor, experts: tl.tensor, places: tl.tensor, offsets: tl.tensor,
    by_top_k: tl.tensor, bias: tl.tensor, GATE: tl.constexpr, BY_CHANNEL: tl.constexpr,
    WIDTH: tl.constexpr, BLOCK_K: tl.constexpr, PREFETCHERS: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    source = ids64, ids32, ids_are_wide
    matrices = b, b_row, b_batch, scale, scale_batch, scale_row, scale_step
    pair, column = tl.program_id(0), tl.program_id(1) * WIDTH
    every, halves = tl.arange(0, _MOST_PAIRS), tl.arange(0, 2)
    await_inputs(OVERLAP)
    own = load_ids(source, pair, pairs, experts)
    ids = load_ids(source, every, pairs, experts)
    APART: tl.constexpr = 2 if GATE.interleaved else 1
    to_other = 1 if GATE.interleaved else n
    if OVERLAP and PREFETCHERS > 0:
        lanes = spread_lanes(PREFETCHERS)
        wanted = APART * (column + lanes % WIDTH) + to_other * (lanes // WIDTH)
        prefetch(b + own * b_batch, b_row, wanted, k, (lanes < 2 * WIDTH) & (own < experts))
    both = own + 0 * halves
    a_rows, b_rows = divide(pair, by_top_k) + 0 * halves, APART * column + to_other * halves
    products = _products(
        a, a_rows, matrices, both, b_rows, both < experts, k, WIDTH, BLOCK_K, APART, BY_CHANNEL
    )
    if bias is not None:
        channels = b_rows[:, None] + APART * tl.arange(0, WIDTH)[None, :]
        products += tl.load(bias + own.to(tl.int64) * 2 * n + channels, own < experts, 0.0)
    gate, up = products.trans().split()
    place = tl.sum(precedes(ids, every, own, pair))
    values = gated(gate, up, GATE).to(c.dtype.element_ty)
    tl.store(c + place * n + column + tl.arange(0, WIDTH), values, own < experts)
    tl.store(places + pair, tl.where(own < experts, place, -1), column == 0)
    for expert in range(tl.program_id(1) * pairs + pair, experts, tl.num_programs(1) * pairs):
        tl.store(offsets + expert, tl.sum((ids <= expert).to(tl.int32)))


@triton.jit
def down_gemv(
    a: tl.tensor, b: tl.tensor, b_row: tl.tensor, b_batch: tl.tensor, c: tl.tensor,
    scale: tl.tensor, scale_batch: tl.tensor, scale_row: tl.tensor, scale_step: tl.tensor,
    n: tl.tensor, k: tl.tensor, ids64: tl.tensor, ids32: tl.tensor, ids_are_wide: tl.tensor,
    pairs: tl.tensor, experts: tl.tensor, places: tl.tensor,
    weights32: tl.tensor, weights16: tl.tensor, weights_are_wide: tl.tensor, top_k: tl.tensor,
    bias: tl.tensor, CHOICES: tl.constexpr, BY_CHANNEL: tl.constexpr,
    WIDTH: tl.constexpr, BLOCK_K: tl.constexpr, PREFETCHERS: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    matrices = b, b_row, b_batch, scale, scale_batch, scale_row, scale_step
    token, column = tl.program_id(0), tl.program_id(1) * WIDTH
    at, end = token * top_k + tl.arange(0, CHOICES), tl.minimum((token + 1) * top_k, pairs)
    if OVERLAP and PREFETCHERS > 0:  # `gate_up`, which may still run, has waited for the ids
        lanes = spread_lanes(PREFETCHERS)
        source = ids64, ids32, ids_are_wide
        chosen = load_ids(source, token * top_k + lanes // WIDTH, end, experts, ".cg")
        prefetch(b + chosen * b_batch, b_row, column + lanes % WIDTH, k, chosen < experts)
    await_inputs(OVERLAP)
    ids = load_ids((ids64, ids32, ids_are_wide), at, end, experts)
    rows = tl.load(places + at, at < end, other=0)
    weights = load_either((weights32, weights16, weights_are_wide), at, ids < experts)
    products = _products(
        a, rows, matrices, ids, column + 0 * at, ids < experts, k, WIDTH, BLOCK_K, 1, BY_CHANNEL
    )
    if bias is not None:
        channels = ids.to(tl.int64)[:, None] * n + column + tl.arange(0, WIDTH)[None, :]
        products += tl.load(bias + channels, ids[:, None] < experts, 0.0)
    values = tl.sum(products * weights[:, None], 0).to(c.dtype.element_ty)
    tl.store(c + token * n + column + tl.arange(0, WIDTH), values)


def gemv_launch(
    params: Params, gemm: ExpertsGemm, form: ExpertsForm, a: Matrix, b: Matrix, c: Matrix, gpu: Gpu
) -> Launch:
    """`block_n` rows of B divide N. The rows of A that a block takes share `block_k` elements."""
    rows_of_a = 2 if gemm.gemm == GATE_UP else triton.next_power_of_2(gemm.top_k)
    arguments = id_arguments(gemm, form) | {
        "a": a.pointer,
        **b.arguments("b"),
        "c": c.pointer,
        "scale": Pointer(ExpertsSlot.SCALE, "float32", 4) if gemm.is_scaled else None,
        "n": Size(gemm.n, c.vector),
        "k": Size(gemm.k, b.vector),
        "places": PLACES,
        "bias": bias_of(gemm, form),
        "BY_CHANNEL": gemm.is_by_channel,
        # Otherwise each step of K waits for memory in its turn.
        "PREFETCHERS": 32 * params["warps"] * params.get("prefetch", 0),
        "WIDTH": params["block_n"],
        "BLOCK_K": max(params["block_k"] // rows_of_a, SCALE_BLOCK),
        "OVERLAP": overlaps(gpu),
    }
    strides = map(Stride, form.scale_strides)
    arguments |= zip(("scale_batch", "scale_row", "scale_step"), strides, strict=True)
    across = ceil_div(gemm.n, params["block_n"])
    if gemm.gemm == GATE_UP:
        own = {"offsets": OFFSETS, "by_top_k": reciprocal(gemm.top_k)}
        arguments |= own | {"GATE": form.gate}
        return Launch(gate_up_gemv, (gemm.pairs, across), arguments, params["warps"])
    arguments |= weight_arguments(gemm, form) | {"CHOICES": rows_of_a}
    return Launch(down_gemv, (gemm.tokens, across), arguments, params["warps"])
