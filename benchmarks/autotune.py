"""`gemmpick.autotune` beside `triton.autotune`, on four kernels. Prints a line of JSON for each.

    PYTHONPATH=examples python benchmarks/autotune.py [softmax attention linear_silu vllm]

After `learn`, every config is timed on keys that `learn` did not time. The best single config is
chosen on the timings of `learn`. Under TRITON_INTERPRET the sizes are tiny, and the figures only
show that the script works.
"""

import argparse
import json
import math
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import autotune_kernels as own
import learn_softmax as example
import numpy as np
import torch
import triton

from gemmpick import dataset, experiments
from gemmpick.autotuning.identity import instance_of
from gemmpick.autotuning.learning.benchmarker import SampleCall
from gemmpick.autotuning.learning.collector import UserKernelCollector
from gemmpick.autotuning.learning.pickling import pickled
from gemmpick.autotuning.learning.sampling import samples
from gemmpick.autotuning.storing_autotuner import intercepted
from gemmpick.models.baselines import mean_efficiency
from gemmpick.models.scoring import Scores
from gemmpick.models.timings import Timings

INTERPRETED = triton.knobs.runtime.interpret
WIDTHS = range(64, 8193, 64)
KERNELS = {
    "softmax": (
        *(example.softmax, example.call, example.reference),
        {"rows": range(1, 16385), "cols": range(16, 16385, 16)},
    ),
    "attention": (
        *(own.attention, own.call_attention, own.reference_attention),
        {"heads": range(1, 257), "length": range(16, 4097)},
    ),
    "linear_silu": (
        *(own.linear_silu, own.call_linear_silu, own.reference_linear_silu),
        {"m": range(1, 8193), "n": WIDTHS, "k": WIDTHS},
    ),
}


def measured(name: str, minutes: float, keys: int, first_calls: int, home: Path) -> dict[str, Any]:
    kernel, call, reference, space = KERNELS[name]
    if INTERPRETED:
        space = {argument: values[:3] for argument, values in space.items()}
    # Set aside beforehand, so that a small space has some left.
    unseen = list(islice(_distinct(samples(space, seed=1)), keys))
    others = [each for each in islice(samples(space, seed=0), 20_000) if each not in unseen]
    began = time.monotonic()
    result = kernel.learn(call, others, minutes=minutes, reference=reference)
    learn_seconds = time.monotonic() - began
    learnt = Timings.of(dataset.load(list(home.glob(f"*/kernels/{kernel.name}/*/*/*.parquet"))))

    template = SampleCall(pickled((call, reference)), kernel.digest, None, {})
    instances = list(map(instance_of, kernel.configs))
    with closing(UserKernelCollector(template, instances, 60)) as collector:
        collector.collect(unseen, path := home / f"{name}.parquet", math.inf, lambda sweep: None)
    timed = dataset.load([path])  # other arguments may have given a key that `learn` timed
    timed = timed.where(
        ~timed.rows["problem"].map(lambda at: timed.problems[at] in learnt.problems)
    )
    test = Timings.of(timed)
    mean = dict(zip(learnt.instances, mean_efficiency(learnt), strict=True))
    costs = np.array([-mean.get(each, 0) for each in test.instances])
    single = Scores.of(test, costs[test.instance_at])
    evaluation = experiments.evaluate(timed, result.selector)
    return {
        "kernel": name,
        "gpu": result.selector.file.gpu.name,
        "configs": len(instances),
        "learn_seconds": learn_seconds,
        "learnt_keys": len(learnt.problems),
        "scored_keys": evaluation.problems,
        "efficiency": evaluation.as_dict()["efficiency"],
        "best_single": single.summary()["efficiency"],
    } | _call_times(kernel, call, unseen[:first_calls])


def _distinct(drawn: Iterable[dict[str, int]]) -> Iterable[dict[str, int]]:
    return {str(each): each for each in islice(drawn, 1000)}.values()


def _call_times(kernel: Any, call: Callable[..., Any], keys: list[dict[str, int]]) -> dict:
    """Both tuners wrap one kernel, whose configs are compiled beforehand."""
    clock = {"do_bench": lambda run, quantiles: [_seconds(run, 1)]} if INTERPRETED else {}
    theirs = triton.autotune(kernel.configs, kernel.keys, **clock)(kernel.fn)
    tuners = {"gemmpick": kernel, "triton": theirs}
    first: dict[str, list[float]] = {name: [] for name in tuners}
    seen: dict[str, list[float]] = {name: [] for name in tuners}
    for key in keys:
        launches: list[Any] = []
        with intercepted(kernel.digest, launches.append):
            call(**key)
        [(args, kwargs)] = [(each.args, each.kwargs) for each in launches]
        kernel.warmup(*args, **{name: x for name, x in kwargs.items() if name != "warmup"})
        runs = {name: partial(tuner.run, *args, **kwargs) for name, tuner in tuners.items()}
        for name, run in runs.items():
            first[name].append(_seconds(run, 1))
        for _ in range(1 if INTERPRETED else 9):
            for name, run in runs.items():
                seen[name].append(_seconds(run, 1 if INTERPRETED else 50))
    return {
        "first_call_ms": {name: [1e3 * each for each in own] for name, own in first.items()},
        "host_us": {name: 1e6 * statistics.median(own) for name, own in seen.items()},
    }


def _seconds(run: Callable[[], object], calls: int) -> float:
    """On the host, for each call. So few do not fill the launch queue."""
    if not INTERPRETED:
        torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(calls):
        run()
    return (time.perf_counter() - began) / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=[*KERNELS, "vllm"])
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--keys", type=int, default=50)
    parser.add_argument("--first-calls", type=int, default=3, help="each costs Triton seconds")
    parser.add_argument("--vllm", type=Path, help="a folder with vllm_moe.py and vLLM's kernels")
    parser.add_argument("--keep", type=Path, help="a new folder for the timings and selectors")
    options = parser.parse_args()
    if options.vllm:
        sys.path.append(str(options.vllm))
        space = {"tokens": range(1, 4097), "n": WIDTHS, "k": WIDTHS}
        KERNELS["vllm"] = (*own.vllm_experts(import_module("vllm_moe")), None, space)
    with TemporaryDirectory() as scratch:
        home = (options.keep or Path(scratch)).absolute()
        home.mkdir(exist_ok=not options.keep)
        os.environ["XDG_DATA_HOME"] = str(home)
        for name in options.kernels:
            if name not in KERNELS:
                print(json.dumps({"kernel": name, "missing": "unknown, or needs --vllm"}))
                continue
            found = measured(name, options.minutes, options.keys, options.first_calls, home)
            print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
