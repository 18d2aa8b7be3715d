"""One row of A against rows of a weight matrix, with no matrix unit and no shared pipeline."""

import triton
import triton.language as tl

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.launch import Launch, Size
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.common.division import blocks_in, divide, reciprocal
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.kernels.common.tile import await_inputs, load_bias, output_arguments
from gemmpick.kernels.common.tiles import Params, tiles
from gemmpick.kernels.dense.family import (
    OF_16_BITS,
    WIDE_LOADS,
    TileGroup,
    tile_family,
)

_TILES = tiles("1x2x2048/1/4 1x4x2048/1/4 1x8x1024/1/4")


@triton.jit
def gemv(
    a: tl.tensor, a_row: tl.tensor, a_batch: tl.tensor,
    b: tl.tensor, b_row: tl.tensor, b_batch: tl.tensor,
    c: tl.tensor, c_row: tl.tensor, c_batch: tl.tensor, c_n: tl.tensor,
    bias: tl.tensor, bias_n: tl.tensor, k: tl.tensor, by_blocks: tl.tensor,
    BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    entry = divide(tl.program_id(0), by_blocks)
    columns = (tl.program_id(0) - entry * blocks_in(c_n, BLOCK_N)) * BLOCK_N + tl.arange(0, BLOCK_N)
    inner = tl.arange(0, BLOCK_K)[None, :]
    a += entry * a_batch + inner
    b += entry * b_batch + columns[:, None].to(tl.int64) * b_row + inner
    total = tl.zeros((BLOCK_N, BLOCK_K), tl.float32)
    await_inputs(OVERLAP)
    offsets = load_bias(bias, bias_n, columns)
    for first in range(0, k, BLOCK_K):
        inside = inner < k - first
        present = inside & (columns[:, None] < c_n)
        weights = tl.load(b + first, mask=present, other=0.0, eviction_policy="evict_first")
        total += weights.to(tl.float32) * tl.load(a + first, mask=inside, other=0.0).to(tl.float32)
    sums = (tl.sum(total, 1) + offsets).to(c.dtype.element_ty)
    tl.store(c + entry * c_batch + columns, sums, columns < c_n)


def plan(params: Params, call: Call, gpu: Gpu) -> TritonPlan:
    problem = call.problem
    blocks = ceil_div(problem.n, params["block_n"])
    arguments = {
        **call.a.arguments("a"),
        **call.b.arguments("b"),
        **output_arguments(call, gpu),
        "k": Size(problem.k, call.b.vector),
        "by_blocks": reciprocal(blocks),
        "BLOCK_N": params["block_n"],
        "BLOCK_K": params["block_k"],
    }
    return TritonPlan((Launch(gemv, (problem.batch * blocks, 1), arguments, params["warps"]),))


def _takes(params: Params) -> bool:
    powers_of_two = all(params[name].bit_count() == 1 for name in ("block_n", "block_k", "warps"))
    return (
        powers_of_two and params["block_m"] == 1 and max(params["block_n"], params["warps"]) <= 16
    )


_BOUNDS = WIDE_LOADS | {"m": (1, 1), "outputs": (1, 2**30)}
_GROUP = TileGroup(_TILES, _BOUNDS, OF_16_BITS._replace(layouts=("rc",)))
FAMILY = tile_family("gemv", plan, tiles("1x4x2048/1/4"), _GROUP, takes=_takes)
