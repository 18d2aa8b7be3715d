"""TMA tiles with a side such as 96 or 192, held as two accumulators of a power of two each.

They fit row counts, and fill last waves, that other tiles do not. The uneven side is N, or with
`swap` it is M: the matrix unit takes any multiple of eight only along its second side.
"""

import triton
import triton.language as tl

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.dense.call import Call
from gemmpick.kernels.dense.device.gemm import tile_launch
from gemmpick.kernels.dense.device.tile import await_inputs, load_bias, locate, store
from gemmpick.kernels.dense.device.tma import fetch, tma_arguments
from gemmpick.kernels.dense.family import TMA_LOADS, Family, Params, instances, tiles
from gemmpick.kernels.plan import Plan

_TILES = tiles("128x192x64/5/8 128x160x64/5/8 128x96x64/6/8 64x96x64/5/4", tma=1)
_TILES += tiles("192x128x64/5/8 160x128x64/5/8 96x128x64/6/8", tma=1, swap=1)


@triton.jit
def _finish(
    total: tl.tensor, c: tl.tensor, c_row: tl.tensor, row: tl.tensor, column: tl.tensor,
    m: tl.tensor, c_n: tl.tensor, bias: tl.tensor, bias_n: tl.tensor,
) -> None:  # fmt: skip
    if bias_n > 0:
        total += load_bias(bias, bias_n, column + tl.arange(0, total.shape[1]))[None, :]
    store(total, c, c_row, row, column, m, c_n)


@triton.jit
def uneven_gemm(
    a: tl.tensor, b: tl.tensor, rest: tl.tensor, a_batch: tl.tensor, b_batch: tl.tensor,
    by_entry: tl.tensor, by_band: tl.tensor, by_last_height: tl.tensor,
    m: tl.tensor, n: tl.tensor, steps: tl.tensor, bias_n: tl.tensor, bias: tl.tensor,
    c: tl.tensor, c_batch: tl.tensor, c_row: tl.tensor, c_n: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
    MOST: tl.constexpr, A_ALONG_K: tl.constexpr, B_ALONG_K: tl.constexpr,
    SWAP: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """The uneven operand's descriptor loads `MOST` of the side, and `rest` what remains."""
    EVEN: tl.constexpr = BLOCK_N if SWAP else BLOCK_M
    REST: tl.constexpr = (BLOCK_M if SWAP else BLOCK_N) - MOST
    entry, row, column = locate(
        tl.program_id(0), m, n, by_entry, by_band, by_last_height, BLOCK_M, BLOCK_N, GROUP_M
    )
    total, remainder = tl.zeros((EVEN, MOST), tl.float32), tl.zeros((EVEN, REST), tl.float32)
    await_inputs(OVERLAP)
    for step in range(steps):
        first = step * BLOCK_K
        of_a = fetch(a, entry * a_batch, row, first, A_ALONG_K, not SWAP)
        of_b = fetch(b, entry * b_batch, column, first, B_ALONG_K, SWAP)
        if SWAP:
            of_rest = fetch(rest, entry * a_batch, row + MOST, first, A_ALONG_K, False)
        else:
            of_rest = fetch(rest, entry * b_batch, column + MOST, first, B_ALONG_K, False)
        left = of_b if SWAP else of_a
        total = tl.dot(left, of_a if SWAP else of_b, total)
        remainder = tl.dot(left, of_rest, remainder)
    c += entry * c_batch
    if SWAP:
        _finish(tl.trans(total), c, c_row, row, column, m, c_n, bias, bias_n)
        _finish(tl.trans(remainder), c, c_row, row + MOST, column, m, c_n, bias, bias_n)
    else:
        _finish(total, c, c_row, row, column, m, c_n, bias, bias_n)
        _finish(remainder, c, c_row, row, column + MOST, m, c_n, bias, bias_n)


def plan(params: Params, call: Call, gpu: Gpu) -> Plan:
    operand, side = ("a", "block_m") if params.get("swap") else ("b", "block_n")
    most = 1 << (params[side].bit_length() - 1)
    launch = tile_launch(params, call, gpu)
    arguments = launch.arguments | {
        operand: tma_arguments(params | {side: most}, call)[operand],
        "rest": tma_arguments(params | {side: params[side] - most}, call)[operand],
        "MOST": most,
    }
    return Plan((launch._replace(kernel=uneven_gemm, arguments=arguments),))


FAMILY = Family("uneven", instances("uneven", _TILES, TMA_LOADS), plan)
