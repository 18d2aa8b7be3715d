"""The kernel. It reads the addend once, where torch copies it and then updates the copy."""

from typing import NamedTuple

import triton
import triton.language as tl

from gemmpick.core.gpu import Gpu
from gemmpick.core.key import Key
from gemmpick.core.problem import Problem
from gemmpick.kernels.backends.launch import Launch, Size
from gemmpick.kernels.common.call import Call, Slot, Strides
from gemmpick.kernels.common.gemm import tile_launch
from gemmpick.kernels.common.loads import load
from gemmpick.kernels.common.tile import await_inputs, locate, store
from gemmpick.kernels.common.tiles import Params
from gemmpick.kernels.low_rank_update.operation import sizes_of


class UpdateForm(NamedTuple):
    """What a plan depends on beside the key. The addend and C are contiguous."""

    layout: str = "rr"
    alignment: tuple[int, int, int] | None = None
    strides: Strides | None = None
    alpha_bits: int = 0x3F800000  # of a float32, as a signed integer


@triton.jit
def updating_gemm(
    a: tl.tensor, b: tl.tensor, a_batch: tl.tensor, b_batch: tl.tensor,
    by_entry: tl.tensor, by_band: tl.tensor, by_last_height: tl.tensor,
    a_row: tl.tensor, b_row: tl.tensor, m: tl.tensor, n: tl.tensor, k: tl.tensor,
    addend: tl.tensor, alpha_bits: tl.tensor,
    c: tl.tensor, c_batch: tl.tensor, c_row: tl.tensor, c_n: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
    A_ALONG_K: tl.constexpr, B_ALONG_K: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    entry, row, column = locate(
        tl.program_id(0), m, n, by_entry, by_band, by_last_height, BLOCK_M, BLOCK_N, GROUP_M
    )
    a, b, start = a + entry * a_batch, b + entry * b_batch, entry * c_batch
    await_inputs(OVERLAP)
    # First, since it comes from memory and the factors mostly from L2.
    added = load(addend + start, c_row, row, m, column, c_n, BLOCK_M, BLOCK_N, True, True)
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for first in range(0, k, BLOCK_K):
        of_a = load(a, a_row, row, m, first, k, BLOCK_M, BLOCK_K, A_ALONG_K, True)
        of_b = load(b, b_row, column, n, first, k, BLOCK_N, BLOCK_K, B_ALONG_K, False)
        total = tl.dot(of_a, of_b, total)
    alpha = tl.cast(alpha_bits, tl.float32, bitcast=True)
    store(added.to(tl.float32) + alpha * total, c + start, c_row, row, column, m, c_n)


def updating_launch(params: Params, key: Key, form: UpdateForm, gpu: Gpu) -> Launch:
    problem = Problem(*sizes_of(key), form.layout, str(key.as_dict()["dtype"]))
    call = Call.of(problem.aligned(form.alignment or problem.packed_alignment), form.strides)
    # Blocks go along the rows, so that they read and write adjacent memory.
    launch = tile_launch(params | {"group_m": 1}, call, gpu)
    own = {"addend": call.c.pointer._replace(slot=Slot.BIAS), "alpha_bits": Size(form.alpha_bits)}
    return launch._replace(kernel=updating_gemm, arguments=launch.arguments | own)
