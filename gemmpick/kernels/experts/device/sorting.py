"""A stable sort of the pairs by expert, which gives `places`, `offsets` and each row's token."""

from collections.abc import Callable

import triton
import triton.language as tl

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.launch import Launch, Pointer, Size
from gemmpick.kernels.common.division import divide, reciprocal
from gemmpick.kernels.common.rounding import ceil_div, round_up
from gemmpick.kernels.common.tile import await_inputs, overlaps
from gemmpick.kernels.experts.device.inputs import OFFSETS, PLACES, id_arguments, load_ids
from gemmpick.kernels.experts.operands import ExpertsForm
from gemmpick.kernels.experts.problem import ExpertsGemm

MOST_RANKED = 2560  # pairs, up to which each is compared with all the others, in one launch
_RANKED_BY_A_BLOCK, _COMPARED_AT_ONCE = tl.constexpr(8), tl.constexpr(512)
_COUNTED_AT_ONCE, _COUNTS_AT_ONCE = tl.constexpr(128), tl.constexpr(8192)
_MOST_SPANS, _LEAST_LANES = 128, 128
_WARPS = 4


@triton.jit
def precedes(ids: tl.tensor, at: tl.tensor, other_ids: tl.tensor, other_at: tl.tensor) -> tl.tensor:
    return ((ids < other_ids) | ((ids == other_ids) & (at < other_at))).to(tl.int32)


@triton.jit
def rank_pairs(
    ids64: tl.tensor, ids32: tl.tensor, ids_are_wide: tl.tensor, pairs: tl.tensor,
    experts: tl.tensor, places: tl.tensor, offsets: tl.tensor, tokens: tl.tensor,
    by_top_k: tl.tensor, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """An expert's offset is the place that one more pair of it would have, after all the others."""
    source = ids64, ids32, ids_are_wide
    own = tl.program_id(0) * _RANKED_BY_A_BLOCK + tl.arange(0, _RANKED_BY_A_BLOCK)
    is_pair = own < pairs
    await_inputs(OVERLAP)
    own_ids = tl.where(is_pair, load_ids(source, own, pairs, experts), own - pairs)
    earlier = tl.zeros((_RANKED_BY_A_BLOCK, _COMPARED_AT_ONCE), tl.int32)
    for first in range(0, pairs, _COMPARED_AT_ONCE):
        at = first + tl.arange(0, _COMPARED_AT_ONCE)[None, :]
        earlier += precedes(
            load_ids(source, at, pairs, experts), at, own_ids[:, None], own[:, None]
        )
    place, is_known = tl.sum(earlier, 1), own_ids < experts
    tl.store(places + own, tl.where(is_known, place, -1), is_pair)
    tl.store(tokens + place, divide(own, by_top_k), is_pair & is_known)
    tl.store(offsets + own_ids, place, (own >= pairs) & is_known)


@triton.jit
def histogram(ids: tl.tensor, experts: tl.tensor, LANES: tl.constexpr) -> tl.tensor:
    return tl.histogram(tl.minimum(ids, LANES - 1), LANES, ids < experts)


@triton.jit
def count_pairs(
    ids64: tl.tensor, ids32: tl.tensor, ids_are_wide: tl.tensor, pairs: tl.tensor,
    experts: tl.tensor, counts: tl.tensor, span: tl.tensor,
    LANES: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """How often each expert is in this block's span of the pairs."""
    source, block = (ids64, ids32, ids_are_wide), tl.program_id(0)
    total = tl.zeros((LANES,), tl.int32)
    await_inputs(OVERLAP)
    for first in range(0, span, _COUNTED_AT_ONCE):
        at = block * span + first + tl.arange(0, _COUNTED_AT_ONCE)
        total += histogram(load_ids(source, at, pairs, experts), experts, LANES)
    tl.store(counts + block * LANES + tl.arange(0, LANES), total)


@triton.jit
def place_pairs(
    ids64: tl.tensor, ids32: tl.tensor, ids_are_wide: tl.tensor, pairs: tl.tensor,
    experts: tl.tensor, counts: tl.tensor, span: tl.tensor,
    places: tl.tensor, offsets: tl.tensor, tokens: tl.tensor, by_top_k: tl.tensor,
    LANES: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    source, block, blocks = (ids64, ids32, ids_are_wide), tl.program_id(0), tl.num_programs(0)
    every = tl.arange(0, LANES)
    sizes = tl.zeros((LANES,), tl.int32)
    before = tl.zeros((LANES,), tl.int32)
    await_inputs(OVERLAP)
    for first_span in range(0, blocks, _COUNTS_AT_ONCE // LANES):
        spans = first_span + tl.arange(0, _COUNTS_AT_ONCE // LANES)[:, None]
        counted = tl.load(counts + spans * LANES + every[None, :], spans < blocks, other=0)
        sizes += tl.sum(counted, 0)
        before += tl.sum(tl.where(spans < block, counted, 0), 0)
    ends = tl.cumsum(sizes, 0)
    tl.store(offsets + every, ends, (every < experts) & (block == 0))
    next_places = ends - sizes + before
    for first in range(0, span, _COUNTED_AT_ONCE):
        at = block * span + first + tl.arange(0, _COUNTED_AT_ONCE)
        ids = load_ids(source, at, pairs, experts)
        is_earlier = (ids[:, None] == ids[None, :]) & (at[:, None] < at[None, :])
        place = tl.gather(next_places, tl.minimum(ids, LANES - 1), 0)
        place += tl.sum(is_earlier.to(tl.int32), 0)
        tl.store(places + at, tl.where(ids < experts, place, -1), at < pairs)
        tl.store(tokens + place, divide(at, by_top_k), ids < experts)
        next_places += histogram(ids, experts, LANES)


def histogram_lanes(experts: int) -> int:
    return max(_LEAST_LANES, triton.next_power_of_2(experts))


def sorting_launches(
    gemm: ExpertsGemm,
    form: ExpertsForm,
    tokens: Pointer,
    take: Callable[[str, int], Pointer],
    gpu: Gpu,
) -> list[Launch]:
    """`take` gives scratch memory for a dtype and a count."""
    inputs = id_arguments(gemm, form) | {"OVERLAP": overlaps(gpu)}
    outputs = {"places": PLACES, "offsets": OFFSETS, "tokens": tokens}
    placing = outputs | {"by_top_k": reciprocal(gemm.top_k)}
    if gemm.pairs <= MOST_RANKED:
        blocks = ceil_div(gemm.pairs + gemm.experts, _RANKED_BY_A_BLOCK.value)
        return [Launch(rank_pairs, (blocks, 1), inputs | placing, _WARPS)]
    span = round_up(ceil_div(gemm.pairs, _MOST_SPANS), _COUNTED_AT_ONCE.value)
    blocks = ceil_div(gemm.pairs, span)
    lanes = histogram_lanes(gemm.experts)
    inputs |= {"counts": take("int32", blocks * lanes), "span": Size(span), "LANES": lanes}
    return [
        Launch(count_pairs, (blocks, 1), inputs, _WARPS),
        Launch(place_pairs, (blocks, 1), inputs | placing, _WARPS),
    ]
