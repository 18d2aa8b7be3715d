"""A block-scaled GEMM with one block of threads for each tile of C, or each tile and share of K.

The matrix unit sums one scale block of K at a time. Each sum is then scaled and added in float32.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from gemmpick.core.gpu import Gpu
from gemmpick.core.key import Key
from gemmpick.kernels.backends.launch import Pointer, Size, Stride
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.block_scaled.problem import BLOCK, TORCH_MULTIPLE, as_dense
from gemmpick.kernels.common.call import Call, Slot
from gemmpick.kernels.common.gemm import steps_of
from gemmpick.kernels.common.loads import fetch, load
from gemmpick.kernels.common.rounding import ceil_div, round_up
from gemmpick.kernels.common.split import tile_plan
from gemmpick.kernels.common.tile import await_inputs, load_bias, locate, store
from gemmpick.kernels.common.tiles import Params
from gemmpick.kernels.grouped.product import BlockScales, GroupedProduct

_BLOCK = tl.constexpr(BLOCK)


class BlockForm(NamedTuple):
    """What a call's plan depends on beside its key. The rows of A, B and C start on 16 bytes."""

    rows: tuple[int, int, int]  # elements from row to row of A, of B transposed, and of C
    scale_a: tuple[int, ...]  # strides
    scale_b: tuple[int, ...]
    bias: bool = False

    @classmethod
    def of(cls, key: Key) -> "BlockForm":
        """The form of a trial: packed matrices, and scales that lie as torch takes them."""
        m, n, k = as_dense(key)[:3]
        return cls((k, k, n), (1, m), (1, round_up(ceil_div(k, BLOCK), TORCH_MULTIPLE)))


@triton.jit
def _block_of(
    operand: tl.tensor, stride: tl.tensor, origin: tl.tensor, size: tl.tensor, first: tl.tensor,
    k: tl.tensor, LINES: tl.constexpr, K_LAST: tl.constexpr, TMA: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """One scale block of K of an operand, with K as its last axis or its first."""
    if TMA:
        block = fetch(operand, 0, origin, first, True, K_LAST)
    else:
        block = load(operand, stride, origin, size, first, k, LINES, _BLOCK, True, K_LAST)
    return block


@triton.jit
def block_scaled_gemm(
    a: tl.tensor, b: tl.tensor, a_row: tl.tensor, b_row: tl.tensor,
    by_entry: tl.tensor, by_band: tl.tensor, by_last_height: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor, steps: tl.tensor, longer_shares: tl.tensor,
    bias_n: tl.tensor, bias: tl.tensor,
    c: tl.tensor, c_batch: tl.tensor, c_row: tl.tensor, c_n: tl.tensor,
    scale_a: tl.tensor, scale_a_m: tl.tensor, scale_a_k: tl.tensor,
    scale_b: tl.tensor, scale_b_k: tl.tensor, scale_b_n: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
    STAGES: tl.constexpr, TMA: tl.constexpr, SWAP: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    tl.static_assert(_BLOCK % BLOCK_N == 0 and BLOCK_K % _BLOCK.value == 0)
    _, row, column = locate(
        tl.program_id(0), m, n, by_entry, by_band, by_last_height, BLOCK_M, BLOCK_N, GROUP_M
    )
    share = tl.program_id(1)
    begin, end = steps_of(share, steps, longer_shares)
    PARTS: tl.constexpr = BLOCK_K // _BLOCK.value
    scale_b += column // _BLOCK * scale_b_n
    # Rows past the last take its scale, which needs no mask: they are not stored.
    scale_a += tl.minimum(row + tl.arange(0, BLOCK_M), m - 1) * scale_a_m
    total = tl.zeros((BLOCK_N, BLOCK_M) if SWAP else (BLOCK_M, BLOCK_N), tl.float32)
    await_inputs(OVERLAP)
    if SWAP:  # whose few sums leave registers to hide this load in
        offsets = load_bias(bias, bias_n, column + tl.arange(0, BLOCK_N))
    # With `num_stages` on the loop, the scales are loaded ahead as the operands are.
    for step in tl.range(begin, end, num_stages=STAGES):
        for part in tl.static_range(PARTS):
            at = step * PARTS + part
            first = at * _BLOCK
            present = True if part == 0 else first < k
            of_b = _block_of(b, b_row, column, n, first, k, BLOCK_N, SWAP, TMA)
            of_a = _block_of(a, a_row, row, m, first, k, BLOCK_M, not SWAP, TMA)
            by_b = tl.load(scale_b + at * scale_b_k, present, other=0.0)
            factors = by_b * tl.load(scale_a + at * scale_a_k, present, other=0.0)
            if SWAP:
                total += tl.dot(of_b, of_a) * factors[None, :]
            else:
                total += tl.dot(of_a, of_b) * factors[:, None]
    if SWAP:
        total = tl.trans(total) + offsets[None, :]
    elif bias_n > 0:
        total += load_bias(bias, bias_n, column + tl.arange(0, BLOCK_N))[None, :]
    store(total, c + share * c_batch, c_row, row, column, m, c_n)


def block_plan(params: Params, given: tuple[Key, BlockForm | None], gpu: Gpu) -> TritonPlan:
    """Dense GEMM's plan for the same tile, split or not, with this kernel in place of its own."""
    key, form = given[0], given[1] or BlockForm.of(given[0])
    call = Call.of(as_dense(key, form.bias), tuple((stride, 0) for stride in form.rows))
    if params.get("persistent"):
        return _specialised_plan(params, call, gpu, form)
    plan = tile_plan(params, call, gpu)
    first, *others = plan.launches
    strides = map(Stride, (*form.scale_a, *form.scale_b))
    arguments = first.arguments | {"STAGES": params["stages"]}
    arguments |= zip(("scale_a_m", "scale_a_k", "scale_b_k", "scale_b_n"), strides, strict=True)
    if params.get("tma"):
        arguments["a"] = call.a.descriptor(1, (params["block_m"], BLOCK))
        arguments["b"] = call.b.descriptor(1, (params["block_n"], BLOCK))
    first = first._replace(kernel=block_scaled_gemm, arguments=arguments)
    return plan._replace(launches=(first, *others))


def _specialised_plan(params: Params, call: Call, gpu: Gpu, form: BlockForm) -> TritonPlan:
    """Runs the grouped Gluon kernel on one group. Gluon is slow to import, so only this does."""
    from gemmpick.kernels.grouped.device.warp_specialised import specialised_launch

    of_a, of_b = (Pointer(slot, "float32") for slot in (Slot.SCALE_A, Slot.SCALE_B))
    scales = BlockScales(of_a, form.scale_a, of_b, (0, *form.scale_b[::-1]))
    (m, n, k), bias = call.problem[:3], Pointer(Slot.BIAS, call.problem.out_dtype)
    product = GroupedProduct(m, n, k, 1, call.a, call.b, call.c, scales=scales)
    launch = specialised_launch(params, product, None, None, gpu)
    arguments = launch.arguments | {"bias": bias, "bias_n": Size(n if form.bias else 0)}
    return TritonPlan((launch._replace(arguments=arguments),))
