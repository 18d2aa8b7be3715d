"""Host time of one eager call, against torch's, on a GPU if there is one.

    python benchmarks/host_time.py [--json FILE]

Each figure is the median of many short bursts of calls. The queue is drained between bursts and
never fills, so the host does not wait for the card. `wall` includes that wait.
"""

import logging
import math
import statistics
import time
from collections.abc import Callable
from logging.handlers import BufferingHandler

import torch
import torch.nn.functional as F
from runtime_results import Results, parser_for

import gemmpick
from gemmpick import kernels
from gemmpick.kernels.card import describe
from gemmpick.kernels.launch import allocator
from gemmpick.kernels.plan import Call
from gemmpick.problem import Problem, default_variant
from gemmpick.runtime import choice, settings, warming

CUDA = torch.cuda.is_available()
DEVICE = "cuda" if CUDA else "cpu"
BURST, ROUNDS = 25, 200
FP8 = {"dtype": "float8_e4m3fn", "variant": default_variant("float8_e4m3fn")}
DECODE = Problem(8, 4096, 4096)
PLAIN, TMA, SPLIT = "tiled_64x64x64_s4_w4", "tma_64x64x64_s4_w4", "split_k_64x64x64_s6_w4_k64_f2"
LIBRARY = "cublaslt_8x64x64_c1x4_o1"

Work = Callable[[], object]


def tensors(problem: Problem) -> list[torch.Tensor]:
    """The input, the weight and the bias."""
    shapes = (problem.m, problem.k), (problem.n, problem.k), (problem.n,)
    return [torch.randn(each, device=DEVICE).to(getattr(torch, problem.dtype)) for each in shapes]


def linear(problem: Problem, instance: str | None) -> tuple[Work, Work]:
    x, weight, bias = tensors(problem)
    added = bias if problem.bias else None
    return (
        lambda: F.linear(x, weight, added),
        lambda: gemmpick.linear(x, weight, added, instance=instance),
    )


def layer(problem: Problem, _: None) -> tuple[Work, Work]:
    x = tensors(problem)[0]
    plain = torch.nn.Linear(problem.k, problem.n, problem.bias, DEVICE, x.dtype)
    patched = torch.nn.Linear(problem.k, problem.n, problem.bias, DEVICE, x.dtype)
    gemmpick.patch(patched)
    return lambda: plain(x), lambda: patched(x)


def scaled_mm(problem: Problem, instance: str | None) -> tuple[Work, Work]:
    a, weight, _ = tensors(problem)
    b, dtype = weight.t(), torch.bfloat16
    of_a, of_b = (torch.ones(shape, device=DEVICE) for shape in ((problem.m, 1), (1, problem.n)))
    return (
        lambda: torch._scaled_mm(a, b, of_a, of_b, out_dtype=dtype),
        lambda: gemmpick.scaled_mm(a, b, of_a, of_b, out_dtype=dtype, instance=instance),
    )


GPU_CASES = [
    (linear, Problem(1024, 1024, 1024, dtype="float16"), None),
    (linear, Problem(1, 4096, 4096, dtype="float16"), None),
    (linear, DECODE, None),
    (linear, Problem(8, 14336, 4096), None),
    (linear, Problem(32, 768, 768, bias=True), None),
    (linear, Problem(32, 768, 3072, bias=True), None),
    (linear, Problem(32, 50257, 768), None),
    *((linear, DECODE, instance) for instance in ("torch", PLAIN, TMA, SPLIT, LIBRARY)),
    (linear, Problem(1024, 1024, 1024), "cublaslt_128x64x64_c2x1_o3"),
    (linear, Problem(256, 256, 256, dtype="float32"), "torch"),
    (layer, Problem(1024, 1024, 1024), None),
    (layer, Problem(8, 14336, 4096), None),
    (scaled_mm, Problem(8, 4096, 4096, **FP8), None),
    (scaled_mm, Problem(8, 1024, 4096, **FP8), None),
    (scaled_mm, Problem(8, 4096, 4096, **FP8), "torch"),
]
CPU_CASES = [
    (linear, Problem(1, 1, 1), None),
    (linear, Problem(1, 1, 1, dtype="float32"), None),
    (layer, Problem(1, 1, 1), None),
]


def compile_together() -> None:
    gpu, binaries = describe(torch.cuda.current_device()), set()
    for _, problem, name in GPU_CASES:
        instance = settings.instance_of(name) if name else choice.shortlist(problem, gpu)[0]
        binaries.update(kernels.binaries(instance, Call.of(problem), gpu))
    warming.compile_all(binaries)


def burst_us(work: Work) -> tuple[float, float]:
    began = time.perf_counter()
    for _ in range(BURST):
        work()
    issued = time.perf_counter()
    if CUDA:
        torch.cuda.synchronize()
    return (issued - began) * 1e6 / BURST, (time.perf_counter() - began) * 1e6 / BURST


def medians_us(*works: Work) -> list[float]:
    """The host's and the wall's, of each. They take turns."""
    rounds = [[us for work in works for us in burst_us(work)] for _ in range(ROUNDS)]
    return [round(statistics.median(each), 2) for each in zip(*rounds, strict=True)]


def first_pick(work: Work) -> str | None:
    gemmpick.configure()  # forgets earlier decisions, so that this one is logged
    picks, log = BufferingHandler(10), logging.getLogger("gemmpick")
    log.setLevel(logging.INFO)
    log.addHandler(picks)
    work()
    log.removeHandler(picks)
    return picks.buffer[0].getMessage().partition(": ")[2] if picks.buffer else None


def print_constants(torchs: float, named: dict[str | None, float]) -> None:
    """A plain kernel is a call and a launch. Split-K adds scratch and a second launch."""
    scratch = medians_us(allocator((2**20,), torch.uint8))[0]
    launch = named[SPLIT] - named[PLAIN] - scratch
    call = named[PLAIN] - launch
    parts = torchs, call, launch, scratch, named[LIBRARY] - call
    print("The host times for choice.py:", ", ".join(f"{us:.1f}" for us in parts))


@torch.no_grad()
def main() -> None:
    results, named, cheapest = Results(parser_for(__doc__).parse_args().json), {}, math.inf
    if CUDA:
        compile_together()
    print(f"{'microseconds a call':48}    torch gemmpick  extra wall: torch gemmpick  what ran")
    for kind, problem, instance in GPU_CASES if CUDA else CPU_CASES:
        works = kind(problem, instance)
        ran = first_pick(works[1]) or instance or "torch"
        torchs, torchs_wall, ours, ours_wall = medians_us(*works)
        named[instance], cheapest = ours, min(cheapest, torchs)
        name = f"{kind.__name__} {problem}"
        print(
            f"{name[:48]:48}{torchs:9.1f}{ours:9.1f}{ours - torchs:+7.1f}"
            f"{torchs_wall:12.1f}{ours_wall:9.1f}  {ran}",
            flush=True,
        )
        results.add(
            call=kind.__name__,
            problem=str(problem),
            ran=ran,
            host_us={"torch": torchs, "gemmpick": ours},
            wall_us={"torch": torchs_wall, "gemmpick": ours_wall},
        )
    if CUDA:
        print_constants(cheapest, named)


if __name__ == "__main__":
    main()
