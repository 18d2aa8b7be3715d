"""A dot product for each cell of C, for batches of matrices far smaller than the matrix unit's.

A block takes `block_n` cells that follow one another, across rows and batch entries.
"""

import triton
import triton.language as tl

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.launch import Launch, Size
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.common.division import divide, reciprocal
from gemmpick.kernels.common.loads import pointer_arguments
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.kernels.common.tile import await_inputs, load_bias, output_arguments
from gemmpick.kernels.common.tiles import Params, tiles
from gemmpick.kernels.dense.family import (
    OF_16_BITS,
    TileGroup,
    tile_family,
)


@triton.jit
def simt_gemm(
    a: tl.tensor, b: tl.tensor, a_batch: tl.tensor, b_batch: tl.tensor,
    a_row: tl.tensor, b_row: tl.tensor, by_m: tl.tensor, by_n: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor, outputs: tl.tensor,
    bias_n: tl.tensor, bias: tl.tensor, c: tl.tensor, c_batch: tl.tensor, c_row: tl.tensor,
    CELLS: tl.constexpr, BLOCK_K: tl.constexpr,
    A_ALONG_K: tl.constexpr, B_ALONG_K: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """No side is over 256, so offsets inside a matrix fit in the type of its row stride."""
    wanted = tl.program_id(0) * CELLS + tl.arange(0, CELLS)
    cells = tl.minimum(wanted, outputs - 1)  # so that only K needs a mask
    lines = divide(cells, by_n)
    entries = divide(lines, by_m)
    rows, columns = lines - entries * m, cells - lines * n
    a += entries * a_batch + (rows * a_row if A_ALONG_K else rows)
    b += entries * b_batch + (columns * b_row if B_ALONG_K else columns)
    total = tl.zeros((CELLS, BLOCK_K), tl.float32)
    await_inputs(OVERLAP)
    offsets = load_bias(bias, bias_n, columns)
    for first in tl.range(0, k, BLOCK_K, loop_unroll_factor=4 if BLOCK_K == 1 else 1):
        inner = first + tl.arange(0, BLOCK_K)[None, :]
        of_a = tl.load(a[:, None] + (inner if A_ALONG_K else inner * a_row), inner < k, other=0.0)
        of_b = tl.load(b[:, None] + (inner if B_ALONG_K else inner * b_row), inner < k, other=0.0)
        total += of_a.to(tl.float32) * of_b.to(tl.float32)
    sums = (tl.sum(total, 1) + offsets).to(c.dtype.element_ty)
    tl.store(c + entries * c_batch + (rows * c_row + columns), sums, wanted < outputs)


def plan(params: Params, call: Call, gpu: Gpu) -> TritonPlan:
    (m, n, _, batch), layout = call.problem.sizes, call.problem.layout
    outputs = batch * m * n
    # A thread stores one cell, so the output's alignment needs no binary of its own.
    c = call.c._replace(pointer=call.c.pointer._replace(alignment=1))
    arguments = pointer_arguments(call) | output_arguments(call._replace(c=c), gpu)
    arguments |= {
        "by_m": reciprocal(m),
        "by_n": reciprocal(n),
        "outputs": Size(outputs),
        "CELLS": params["block_n"],
        "BLOCK_K": params["block_k"],
        "A_ALONG_K": layout[0] == "r",
        "B_ALONG_K": layout[1] == "c",
    }
    grid = ceil_div(outputs, params["block_n"]), 1
    return TritonPlan((Launch(simt_gemm, grid, arguments, params["warps"]),))


_MANY = {"batch": (256, 2**30), "outputs": (1, 2**30)}
_SHORT = _MANY | {"m": (1, 64), "n": (1, 64), "k": (1, 32)}
_LONG = _MANY | {"m": (1, 8), "n": (1, 8), "k": (8, 256)}
FAMILY = tile_family(
    "simt",
    plan,
    tiles("1x128x16/1/4"),
    TileGroup(tiles("1x256x1/1/4 1x512x1/1/4", cells=1), _SHORT),
    TileGroup(tiles("1x128x16/1/4", cells=1), _LONG, OF_16_BITS._replace(layouts=("rc",))),
)
