"""A plain tiled kernel under `triton.autotune`, as users write one after Triton's tutorial."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import triton
import triton.language as tl
from triton.testing import do_bench

from gemmpick.bench.peers.choice import CardLock, Choice, PeerKernel
from gemmpick.bench.peers.isolation import kept_cache
from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.gpu import Gpu
from gemmpick.core.problem import Problem
from gemmpick.kernels.common.product_trial import Operands
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.kernels.common.tiles import tiles

# By the bytes of an element: from the largest tiles that fit down to those for a few rows.
_TILES = {
    1: tiles("""
        128x256x128/3/8 256x128x128/3/8 128x128x128/4/8 128x128x128/4/4 256x64x128/4/4
        64x256x128/4/4 128x64x128/4/4 64x128x128/4/4 64x64x128/5/4 64x32x128/5/4 64x32x256/4/4
        32x64x128/5/2 32x32x256/4/4 16x128x128/4/4 16x64x256/4/4 16x32x256/5/2
    """),
    2: tiles("""
        128x256x64/3/8 256x128x64/3/8 128x128x64/4/8 128x128x64/3/4 128x128x32/4/4 64x256x32/4/4
        128x64x64/4/4 64x128x64/4/4 128x32x32/4/4 64x64x64/5/4 64x64x32/3/4 64x32x128/5/4
        32x64x32/5/2 32x32x128/4/4 16x64x128/5/4 16x32x256/4/2
    """),
    4: tiles("""
        128x128x32/3/8 128x128x16/4/8 128x64x32/4/4 64x128x32/4/4 64x64x32/4/4 64x64x16/3/4
        64x32x32/5/2 32x64x32/5/2 32x32x64/4/4 16x64x64/4/4 16x32x64/4/2 16x16x64/4/2
    """),
}


@triton.jit
def gemm(
    a: tl.tensor, a_batch: tl.tensor, a_m: tl.tensor, a_k: tl.tensor,
    b: tl.tensor, b_batch: tl.tensor, b_k: tl.tensor, b_n: tl.tensor,
    c: tl.tensor, c_batch: tl.tensor, c_m: tl.tensor,
    bias: tl.tensor, scale_a: tl.tensor, scale_b: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor,
    ROW_SCALES: tl.constexpr, PRECISION: tl.constexpr, PROMOTE: tl.constexpr,
    block_m: tl.constexpr, block_n: tl.constexpr, block_k: tl.constexpr,
) -> None:  # fmt: skip
    GROUP: tl.constexpr = 8  # rows of tiles that go together, to share B in the cache
    down, across = tl.cdiv(m, block_m), tl.cdiv(n, block_n)
    entry = (tl.program_id(0) // (down * across)).to(tl.int64)
    tile = tl.program_id(0) % (down * across)
    top = tile // (GROUP * across) * GROUP
    height = tl.minimum(down - top, GROUP)
    tile %= GROUP * across
    rows = (top + tile % height) * block_m + tl.arange(0, block_m)
    columns = tile // height * block_n + tl.arange(0, block_n)
    inner = tl.arange(0, block_k)
    # Past the edge, loads wrap around and so need no mask.
    of_a = a + entry * a_batch + (rows % m).to(tl.int64)[:, None] * a_m + inner[None, :] * a_k
    of_b = b + entry * b_batch + (columns % n).to(tl.int64)[None, :] * b_n + inner[:, None] * b_k
    total = tl.zeros((block_m, block_n), tl.float32)
    for step in range(tl.cdiv(k, block_k)):
        within = inner < k - step * block_k
        left = tl.load(of_a, mask=within[None, :], other=0.0)
        right = tl.load(of_b, mask=within[:, None], other=0.0)
        if PROMOTE:
            total = tl.dot(left, right, total, max_num_imprecise_acc=128)
        else:
            total = tl.dot(left, right, total, PRECISION)
        of_a += block_k * a_k
        of_b += block_k * b_k
    if ROW_SCALES:
        total *= tl.load(scale_a + rows % m)[:, None] * tl.load(scale_b + columns % n)[None, :]
    elif scale_a is not None:
        total *= tl.load(scale_a) * tl.load(scale_b)
    if bias is not None:
        total += tl.load(bias + columns % n).to(tl.float32)[None, :]
    of_c = c + entry * c_batch + rows.to(tl.int64)[:, None] * c_m + columns[None, :]
    tl.store(of_c, total.to(c.dtype.element_ty), (rows < m)[:, None] & (columns < n)[None, :])


def start() -> str:
    return f"Triton {triton.__version__}"


def configs(problem: Problem) -> list[Any]:
    blocks = "block_m", "block_n", "block_k"
    return [
        triton.Config({name: each[name] for name in blocks}, each["warps"], each["stages"])
        for each in _TILES[ITEM_BYTES[problem.dtype]]
    ]


def arguments(problem: Problem, operands: Operands) -> tuple[object, ...]:
    """The arguments of `gemm` that come before the tile."""
    a, b, c, variant = operands.a, operands.b, operands.c, problem.variant
    unbatched = (0,) * (3 - a.dim())
    return (
        a, *unbatched, *a.stride(), b, *unbatched, *b.stride(), c, *unbatched, *c.stride()[:-1],
        operands.bias, operands.scale_a, operands.scale_b, problem.m, problem.n, problem.k,
        variant.scale == "row", "tf32" if variant.tf32 else "ieee",
        variant.scale != "none" and not variant.fast_accum,
    )  # fmt: skip


def _compile(problem: Problem, example: Operands) -> None:
    """Compiles in parallel, unlike the autotuner, which meets any error again later."""
    with ThreadPoolExecutor() as threads, triton.AsyncCompileMode(threads, ignore_errors=True):
        for config in configs(problem):
            gemm.warmup(*arguments(problem, example), grid=(1,), **config.all_kwargs())


def work_ahead(problem: Problem, gpu: Gpu, example: Operands, card: CardLock) -> None:
    """Only compiles: the autotuner's timings would suffer from a busy host."""
    _compile(problem, example)
    # An empty grid runs nothing, and builds the launcher that all the tiles share.
    gemm[0,](*arguments(problem, example), **configs(problem)[-1].all_kwargs())


def tune(problem: Problem, gpu: Gpu, example: Operands) -> Choice:
    """Each problem is tuned anew. As in any program, a binary is compiled once in the process."""
    # With a kept cache the cost of tuning is not measured, and Triton's 125 ms for each tile would
    # be most of the run. Inductor too takes 25 ms.
    timer = partial(do_bench, warmup=5, rep=25) if kept_cache() else None
    kernel = triton.autotune(configs(problem), key=["m", "n", "k"], do_bench=timer)(gemm)

    def grid(tile: dict[str, int]) -> tuple[int]:
        down, across = ceil_div(problem.m, tile["block_m"]), ceil_div(problem.n, tile["block_n"])
        return (problem.batch * down * across,)

    def run(operands: Operands) -> None:
        kernel[grid](*arguments(problem, operands))

    _compile(problem, example)
    run(example)
    best = kernel.best_config
    config = best.kwargs | {"stages": best.num_stages, "warps": best.num_warps}
    return Choice([PeerKernel(run, config)])
