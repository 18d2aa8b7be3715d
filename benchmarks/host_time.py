"""Host time of one eager product, with and without gemmpick. Needs a GPU.

    python benchmarks/host_time.py [--json FILE]

Each figure is the median of many short bursts of calls, for which the sides take turns. The queue
is drained between bursts and never fills, so the host does not wait for the card.
"""

import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import torch
from program_models import DEVICE, ScaledLinear
from runtime_results import Results, parser_for
from sides import SIDES, switched
from torch import nn

import gemmpick
from gemmpick.core.problem import Problem, default_variant

BURST, ROUNDS = 25, 200
FP8 = {"dtype": "float8_e4m3fn", "variant": default_variant("float8_e4m3fn")}
DECODE = Problem(8, 4096, 4096)
PINNED = [
    (DECODE, "torch"),
    (Problem(32, 768, 768, bias=True), "torch"),
    (Problem(256, 256, 256, dtype="float32"), "torch"),
    (Problem(8, 4096, 4096, **FP8), "torch"),
    (DECODE, "tiled_64x64x64_s4_w4"),
    (DECODE, "tma_64x64x64_s4_w4"),
    (DECODE, "split_k_64x64x64_s6_w4_k64_f2"),
    (DECODE, "cublaslt_8x64x64_c1x4_o1"),
    (Problem(1024, 1024, 1024, bias=True), "cublaslt_128x64x64_c2x1_o3"),
    (Problem(64, 63, 63, layout="rc"), "repacked_64x64x64_s4_w4"),
    (Problem(8, 4096, 4096, **FP8), "split_k_16x64x128_s8_w4_k64_f2_swap_fp8"),
]


def layer_and_call(problem: Problem) -> tuple[nn.Module, Callable[[], object]]:
    dtype = torch.float32 if problem.dtype == "float32" else torch.bfloat16
    layer = nn.Linear(problem.k, problem.n, problem.bias, DEVICE, dtype)
    x = torch.randn(problem.m, problem.k, device=DEVICE, dtype=dtype)
    if problem.variant.scale == "none":
        return layer, partial(layer, x)
    fp8 = ScaledLinear(layer)
    operands = x.to(fp8.weight.dtype), fp8.weight.t(), fp8.ones[: problem.m], fp8.scale
    return fp8, partial(torch._scaled_mm, *operands, out_dtype=dtype)


def burst_us(call: Callable[[], object], count: int) -> float:
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - began) * 1e6 / count


def repeated(problem: Problem, instance: str) -> dict[str, float]:
    (layer, call), times = layer_and_call(problem), {side: [] for side in SIDES}
    with gemmpick.configure(pins={problem: instance}):
        for _ in range(ROUNDS):
            for side in random.sample(SIDES, len(SIDES)):
                with switched(side, layer):
                    burst_us(call, 5)
                    times[side].append(burst_us(call, BURST))
    return {side: round(statistics.median(each), 2) for side, each in times.items()}


def at_new_sizes() -> dict[str, dict[str, float]]:
    """The first call at each M after `warm_up`, by what runs it. Each side has sizes of its own."""
    layer = nn.Linear(4096, 4096, False, DEVICE, torch.bfloat16)
    x = torch.randn(2048, 4096, device=DEVICE, dtype=torch.bfloat16)
    gemmpick.warm_up(layer)
    gemmpick.coverage(reset=True)
    times = defaultdict(lambda: defaultdict(list))
    for first in random.sample(range(17, 2047, 2), 600):
        pair = {}
        for m, side in enumerate(random.sample(("torch", "enable"), 2), first):
            with switched(side):
                burst_us(partial(layer, x), 3)
                pair[side] = burst_us(partial(layer, x[:m]), 1)
        [row] = [each for each in gemmpick.coverage(reset=True) if each.problem.m < len(x)]
        for side, us in pair.items():
            times["ours" if row.instance else "torch"][side].append(us)
    return {
        ran: {side: round(statistics.median(us), 1) for side, us in sides.items()}
        for ran, sides in times.items()
    }


@torch.no_grad()
def main() -> None:
    results = Results(parser_for(__doc__).parse_args().json)
    print(f"{'microseconds a call':40}" + "".join(f"{side:>9}" for side in SIDES))
    for problem, instance in PINNED:
        host_us = repeated(problem, instance)
        print(
            f"{str(problem)[:40]:40}" + "".join(f"{us:9.2f}" for us in host_us.values()), instance
        )
        results.add(problem=str(problem), ran=instance, host_us=host_us)
    for family, figures in at_new_sizes().items():
        print(f"first call at a new M, on {family}: {figures}")
        results.add(problem="4096x4096 at a new M", ran=family, host_us=figures)


if __name__ == "__main__":
    main()
