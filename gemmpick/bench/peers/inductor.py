"""Inductor's max-autotune, on one product of fixed sizes."""

import hashlib
import io
from collections.abc import Callable
from contextlib import redirect_stderr
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.runtime.benchmarking import benchmarker
from torch._inductor.runtime.cache_dir_utils import cache_dir, temporary_cache_dir

from gemmpick.bench.peers.choice import CardLock, Choice, PeerKernel, UnfitError
from gemmpick.core.gpu import Gpu
from gemmpick.core.problem import Problem
from gemmpick.kernels.common.product_trial import Operands

_MODE = "max-autotune-no-cudagraphs"  # the race makes the graphs


def start() -> str:
    """Does the one-time setup, which does not count as tuning time."""
    if not torch._dynamo.is_dynamo_supported():
        raise UnfitError("torch.compile does not support this Python")
    import_module("torch._inductor.compile_fx")
    AsyncCompile.wait_pool_ready()
    return f"torch {torch.__version__}"


def work_ahead(problem: Problem, gpu: Gpu, example: Operands, card: CardLock) -> None:
    """Tunes. Inductor goes by the least of many timings, which a busy host leaves as it is."""
    benchmark = benchmarker.benchmark_gpu

    def in_turn(kernel: Callable[[], object], *arguments: Any, **options: Any) -> Any:
        kernel()  # a first call can compile for seconds, and the others need not wait for that
        with card():
            return benchmark(kernel, *arguments, **options)

    with mock.patch.object(benchmarker, "benchmark_gpu", in_turn):
        tune(problem, gpu, example)


def tune(problem: Problem, gpu: Gpu, example: Operands) -> Choice:
    fast_accum, out_dtype = problem.variant.fast_accum, example.c.dtype

    # It returns its result: given an output to fill, Inductor may add a copy to the product.
    def product(
        a: Tensor, b: Tensor, bias: Tensor | None, scale_a: Tensor | None, scale_b: Tensor | None
    ) -> Tensor:
        if scale_a is not None and scale_b is not None:
            return torch._scaled_mm(
                a, b, scale_a, scale_b, bias, out_dtype=out_dtype, use_fast_accum=fast_accum
            )
        if a.dim() == 2:
            return torch.mm(a, b) if bias is None else torch.addmm(bias, a, b)
        return torch.bmm(a, b) if bias is None else torch.baddbmm(bias, a, b)

    torch.compiler.reset()  # or the problems so far would count against the limit on recompiling
    compiled = torch.compile(product, mode=_MODE, dynamic=False, fullgraph=True)

    def run(operands: Operands) -> Tensor:
        return compiled(operands.a, operands.b, operands.bias, operands.scale_a, operands.scale_b)

    # Processes that shared a folder would overwrite one another's file of timings.
    own = Path(cache_dir(), hashlib.sha256(repr(problem).encode()).hexdigest())
    # This empties the caches in memory too. On standard error, it would list every choice.
    with temporary_cache_dir(str(own)), redirect_stderr(io.StringIO()):
        run(example)
    return Choice([PeerKernel(run, {"mode": _MODE})])
