"""Several batch entries in one block, a warp to each.

With a block to each, the bundled H100 timings of tiny matrices are never under 1.2 ns an entry,
whatever the sides. That is longer than such a matrix takes to cross memory.
"""

import triton
import triton.language as tl

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.launch import Launch, Size
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.common.loads import pointer_arguments
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.kernels.common.tile import (
    await_inputs,
    load_bias,
    locate,
    output_arguments,
    tile_arguments,
    tile_count,
)
from gemmpick.kernels.common.tiles import Bounds, Params, tiles
from gemmpick.kernels.dense.family import (
    TileGroup,
    tile_family,
)

_TILES = tiles("16x16x16/1/4", entries=8)
_TILES += tiles("16x16x16/1/4 16x32x16/1/4 32x16x16/1/4", entries=4)


@triton.jit
def _addresses(
    matrices: tl.tensor, stride: tl.tensor, rows: tl.tensor, columns: tl.tensor,
    BY_ROWS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    return matrices + (rows * stride + columns if BY_ROWS else columns * stride + rows)


@triton.jit
def multi_entry_gemm(
    a: tl.tensor, b: tl.tensor, a_batch: tl.tensor, b_batch: tl.tensor,
    by_entry: tl.tensor, by_band: tl.tensor, by_last_height: tl.tensor,
    a_row: tl.tensor, b_row: tl.tensor, m: tl.tensor, n: tl.tensor, k: tl.tensor, batch: tl.tensor,
    bias_n: tl.tensor, bias: tl.tensor,
    c: tl.tensor, c_batch: tl.tensor, c_row: tl.tensor, c_n: tl.tensor,
    ENTRIES: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
    GROUP_M: tl.constexpr, A_ALONG_K: tl.constexpr, B_ALONG_K: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """No side is over 256, so offsets inside a matrix fit in the type of its row stride."""
    pack, row, column = locate(
        tl.program_id(0), m, n, by_entry, by_band, by_last_height, BLOCK_M, BLOCK_N, GROUP_M
    )
    entries = pack * ENTRIES + tl.arange(0, ENTRIES)[:, None, None]
    rows = row + tl.arange(0, BLOCK_M)[None, :, None]
    columns = column + tl.arange(0, BLOCK_N)[None, None, :]
    present = entries < batch
    total = tl.zeros((ENTRIES, BLOCK_M, BLOCK_N), tl.float32)
    await_inputs(OVERLAP)
    for first in range(0, k, BLOCK_K):
        across = first + tl.arange(0, BLOCK_K)[None, None, :]
        down = first + tl.arange(0, BLOCK_K)[None, :, None]
        in_a = _addresses(a + entries * a_batch, a_row, rows, across, A_ALONG_K)
        in_b = _addresses(b + entries * b_batch, b_row, down, columns, not B_ALONG_K)
        of_a = tl.load(in_a, present & (rows < m) & (across < k), other=0.0)
        of_b = tl.load(in_b, present & (down < k) & (columns < n), other=0.0)
        total = tl.dot(of_a, of_b, total)
    if bias_n > 0:
        total += load_bias(bias, bias_n, columns)
    in_c = _addresses(c + entries * c_batch, c_row, rows, columns, True)
    tl.store(in_c, total.to(c.dtype.element_ty), present & (rows < m) & (columns < c_n))


def plan(params: Params, call: Call, gpu: Gpu) -> TritonPlan:
    problem, entries = call.problem, params["entries"]
    arguments = pointer_arguments(call) | output_arguments(call, gpu) | tile_arguments(params, call)
    arguments |= {"batch": Size(problem.batch), "ENTRIES": entries}
    blocks = tile_count(params, problem._replace(batch=ceil_div(problem.batch, entries)))
    return TritonPlan(
        (Launch(multi_entry_gemm, (blocks, 1), arguments, params["warps"], params["stages"]),)
    )


def _bounds(params: Params) -> Bounds:
    sides = {side: (1, 4 * params[f"block_{side}"]) for side in "mnk"}
    return sides | {"batch": (256, 2**30)}


_GROUPS = [TileGroup([params], _bounds(params)) for params in _TILES]
FAMILY = tile_family("multi_entry", plan, tiles("16x32x16/1/4", entries=4), *_GROUPS)
