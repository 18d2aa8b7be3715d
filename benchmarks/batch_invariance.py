"""What `batch_invariant=True` costs: GPU time against torch, and against the default pick.

    python benchmarks/batch_invariance.py [--json FILE]

Timing is spaced, on cold weights. A figure is torch's time over the side's. It also checks that
each row has the same bits at every M. With no GPU, a run only shows that the script works.
"""

import statistics
from collections.abc import Callable
from functools import partial
from timeit import timeit

import torch
from runtime_results import Results, parser_for
from torch import Tensor

import gemmpick
from gemmpick.collect.timing import SpacedTimer
from gemmpick.core.dtypes import FP8
from gemmpick.core.problem import Problem, default_variant
from gemmpick.kernels.common.trial import RandomTensors
from gemmpick.runtime import warming
from gemmpick.runtime.selectors import card_of

CUDA = torch.cuda.is_available()
ROWS = 1, 16, 128, 512, 4096
LAYERS = {
    "Llama-3-8B qkv": Problem(1, 6144, 4096),
    "Llama-3-8B out": Problem(1, 4096, 4096),
    "Llama-3-8B gate and up": Problem(1, 28672, 4096),
    "Llama-3-8B down": Problem(1, 4096, 14336),
    "Qwen2.5-7B qkv": Problem(1, 4608, 3584, bias=True),
    "Llama-3-8B qkv, fp8": Problem(1, 6144, 4096, dtype=FP8, variant=default_variant(FP8)),
}
SIDES = {"torch": {"enabled": False}, "default": {}, "invariant": {"batch_invariant": True}}
COPIES, ROUNDS = 4, 9  # of a weight, for one call each; and timings of each side

Call = Callable[[int], Tensor]  # takes a count of rows


def calls_of(layer: Problem) -> list[Call]:
    random = RandomTensors(torch.device("cuda" if CUDA else "cpu"))
    x = random.normal((ROWS[-1], layer.k), layer.dtype)
    bias = random.normal([layer.n], layer.out_dtype) if layer.bias else None
    of_rows, of_columns = (random.uniform(shape, 0.5, 1) for shape in ((len(x), 1), (1, layer.n)))

    def call(weight: Tensor, m: int) -> Tensor:
        if layer.dtype == FP8:
            return gemmpick.scaled_mm(x[:m], weight.t(), of_rows[:m], of_columns)
        return gemmpick.linear(x[:m], weight, bias)

    return [partial(call, random.normal((layer.n, layer.k), layer.dtype)) for _ in range(COPIES)]


def compile_together() -> None:
    """The kernels would otherwise compile one by one, on first use."""
    problems = [layer.resized(m=m) for layer in LAYERS.values() for m in ROWS]
    binaries = set()
    for side in ("default", "invariant"):
        with gemmpick.configure(**SIDES[side]):
            binaries |= warming.needed(problems, card_of(0), 0)
    warming.compile_all(binaries)


def measure(calls: list[Call], m: int, timer: SpacedTimer | None) -> tuple[dict, dict, Tensor]:
    """Each side's microseconds and instance, and the invariant side's result."""
    stopwatches, instances = {}, {}
    for side, settings in SIDES.items():
        with gemmpick.configure(**settings):
            gemmpick.coverage(reset=True)
            result = calls[0](m)
            ours = [row.instance.name for row in gemmpick.coverage() if row.instance]
            instances[side] = ours[0] if ours else "torch"
            work = [partial(call, m) for call in calls]
            stopwatches[side] = (
                timer.stopwatch(work) if timer else partial(timeit, work[0], number=1)
            )
    if timer:
        timer.calibrate(len(calls))
    rounds = [{side: watch() for side, watch in stopwatches.items()} for _ in range(ROUNDS)]
    return {x: statistics.median(each[x] for each in rounds) for x in SIDES}, instances, result


@torch.no_grad()
def main() -> None:
    results = Results(parser_for(__doc__).parse_args().json)
    timer = SpacedTimer(card_of(0)) if CUDA else None
    if CUDA:
        compile_together()
    speeds: dict[int, list[dict[str, float]]] = {m: [] for m in ROWS}
    print(f"{'':24}  rows  torch µs  default  invariant")
    for name, layer in LAYERS.items():
        calls, fewer = calls_of(layer if CUDA else layer.resized(n=16, k=16)), None
        for m in ROWS:
            us, instances, result = measure(calls, m, timer)
            same_bits, fewer = fewer is None or torch.equal(result[: len(fewer)], fewer), result
            speeds[m].append(speed := {side: us["torch"] / us[side] for side in SIDES})
            row = {"layer": name, "problem": str(layer.resized(m=m)), "rows": m, "us": us}
            results.add(**row, instances=instances, same_bits=same_bits)
            figures = f"{us['torch']:10.1f}{speed['default']:9.3f}{speed['invariant']:11.3f}"
            remark = "" if same_bits else ", whose bits differ"
            print(f"{name:24}{m:6}{figures}  {instances['invariant']}{remark}", flush=True)
    for m, rows in speeds.items():
        means = {side: statistics.geometric_mean(x[side] for x in rows) for side in SIDES}
        results.add(layer="geometric mean", rows=m, speed=means)
        print(f"{'geometric mean':24}{m:6}{means['default']:19.3f}{means['invariant']:11.3f}")


if __name__ == "__main__":
    main()
