"""All of K in one step.

A block needs fewer registers with no loop and less shared memory with no pipeline, so an SM holds
more blocks.
"""

import triton
import triton.language as tl

from gemmpick.core.dtypes import FULL_ALIGNMENT
from gemmpick.core.gpu import Gpu
from gemmpick.kernels.dense.call import Call
from gemmpick.kernels.dense.device.gemm import tile_launch
from gemmpick.kernels.dense.device.persistent import _write
from gemmpick.kernels.dense.device.steps import block_of
from gemmpick.kernels.dense.device.tile import await_inputs, locate
from gemmpick.kernels.dense.family import TMA_LOADS, Family, Params, instances, tiles
from gemmpick.kernels.plan import Plan

_ANY_ALIGNMENT = tiles("64x64x16/1/4 64x64x32/1/4 64x32x64/1/4 64x64x64/1/4")
_TMA = tiles("64x128x32/1/4 64x128x64/1/4 64x64x128/1/4 128x128x128/1/8", tma=1)


@triton.jit
def single_step_gemm(
    a: tl.tensor, b: tl.tensor, a_batch: tl.tensor, b_batch: tl.tensor,
    by_entry: tl.tensor, by_band: tl.tensor, by_last_height: tl.tensor,
    a_row: tl.tensor, b_row: tl.tensor, m: tl.tensor, n: tl.tensor, k: tl.tensor,
    bias_n: tl.tensor, bias: tl.tensor,
    c: tl.tensor, c_batch: tl.tensor, c_row: tl.tensor, c_n: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
    A_ALONG_K: tl.constexpr, B_ALONG_K: tl.constexpr,
    TMA: tl.constexpr, TMA_STORE: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    entry, row, column = locate(
        tl.program_id(0), m, n, by_entry, by_band, by_last_height, BLOCK_M, BLOCK_N, GROUP_M
    )
    await_inputs(OVERLAP)
    of_a = block_of(a, a_row, entry * a_batch, row, m, 0, k, BLOCK_M, BLOCK_K, A_ALONG_K, True, TMA)
    of_b = block_of(
        b, b_row, entry * b_batch, column, n, 0, k, BLOCK_N, BLOCK_K, B_ALONG_K, False, TMA
    )
    total = tl.dot(of_a, of_b)
    _write(total, entry, row, column, c, c_row, c_batch, c_n, m, bias, bias_n, TMA_STORE)


def plan(params: Params, call: Call, gpu: Gpu) -> Plan:
    launch = tile_launch(params, call, gpu)
    tma_store = "tma" in params and call.c.pointer.alignment == FULL_ALIGNMENT
    arguments = launch.arguments | {"TMA_STORE": tma_store}
    if tma_store:
        block = params["block_m"], params["block_n"]
        arguments["c"] = call.c.descriptor(call.problem.batch, block)
    if not call.problem.bias:
        arguments["bias"] = None
    return Plan((launch._replace(kernel=single_step_gemm, arguments=arguments),))


_INSTANCES = tuple(
    instances("single_step", [params], bounds | {"k": (1, params["block_k"])})[0]
    for every, bounds in ((_ANY_ALIGNMENT, {}), (_TMA, TMA_LOADS))
    for params in every
)
FAMILY = Family("single_step", _INSTANCES, plan)
