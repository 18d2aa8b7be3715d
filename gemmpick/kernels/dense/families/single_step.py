"""All of K in one step.

A block needs fewer registers with no loop and less shared memory with no pipeline, so an SM holds
more blocks.
"""

import triton
import triton.language as tl

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.common.gemm import tile_launch
from gemmpick.kernels.common.loads import load
from gemmpick.kernels.common.tile import await_inputs, load_bias, locate, store
from gemmpick.kernels.common.tiles import Params, tiles
from gemmpick.kernels.dense.family import (
    TileGroup,
    tile_family,
)

_TILES = tiles("""
    16x16x16/1/1 32x64x16/1/2 64x64x16/1/4 64x128x16/1/4
    32x32x32/1/2 64x16x32/1/2 64x64x32/1/4 64x64x64/1/4
""")


@triton.jit
def single_step_gemm(
    a: tl.tensor, b: tl.tensor, a_batch: tl.tensor, b_batch: tl.tensor,
    by_entry: tl.tensor, by_band: tl.tensor, by_last_height: tl.tensor,
    a_row: tl.tensor, b_row: tl.tensor, m: tl.tensor, n: tl.tensor, k: tl.tensor,
    bias_n: tl.tensor, bias: tl.tensor,
    c: tl.tensor, c_batch: tl.tensor, c_row: tl.tensor, c_n: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
    A_ALONG_K: tl.constexpr, B_ALONG_K: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    entry, row, column = locate(
        tl.program_id(0), m, n, by_entry, by_band, by_last_height, BLOCK_M, BLOCK_N, GROUP_M
    )
    await_inputs(OVERLAP)
    of_a = load(a + entry * a_batch, a_row, row, m, 0, k, BLOCK_M, BLOCK_K, A_ALONG_K, True)
    of_b = load(b + entry * b_batch, b_row, column, n, 0, k, BLOCK_N, BLOCK_K, B_ALONG_K, False)
    total = tl.dot(of_a, of_b)
    if bias is not None:
        total += load_bias(bias, bias_n, column + tl.arange(0, BLOCK_N))[None, :]
    store(total, c + entry * c_batch, c_row, row, column, m, c_n)


def plan(params: Params, call: Call, gpu: Gpu) -> TritonPlan:
    launch = tile_launch(params, call, gpu)
    arguments = launch.arguments if call.problem.bias else launch.arguments | {"bias": None}
    return TritonPlan((launch._replace(kernel=single_step_gemm, arguments=arguments),))


_GROUPS = [TileGroup([params], {"k": (1, params["block_k"])}) for params in _TILES]
FAMILY = tile_family("single_step", plan, tiles("32x64x16/1/2"), *_GROUPS)
