"""Collects the timings that the selectors of vLLM's layers learn from, on a machine with vLLM.

    python tools/vllm_timings.py FOLDER [OPERATION=COUNT ...]

It gives what `gemmpick collect --operation` would, sooner. vLLM compiles its kernels on first use,
one at a time, so every core first runs them once. The benchmarks' layers are left out.
"""

import argparse
import multiprocessing
import os
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))

from vllm_suite import shapes

from gemmpick.collect.collector import collect
from gemmpick.collect.live import LiveSource
from gemmpick.core.instance import VENDOR
from gemmpick.kernels import operation_named, operation_of
from gemmpick.kernels.card import describe

COUNTS = {"vllm_scaled_mm": 600, "vllm_block_scaled_mm": 500, "vllm_experts": 1400}
SEED = 1
BATCH = 200  # a run that is stopped has whole batches, and so every kind of problem


def sample(name: str, count: int) -> list:
    operation = operation_named(name)
    return operation.sample(count, SEED, operation.dtypes, excluded=shapes(name))


def failures_on_vllm(problems: list) -> dict:
    """Runs vLLM's kernel once on each, which leaves it in vLLM's caches."""
    failures = {}
    for problem in problems:
        space, gpu = operation_of(problem).space, describe(0)
        try:
            [operands] = space.trial(problem, 1, torch.device("cuda")).sets
            space.plan(VENDOR, problem, gpu).runner(gpu)(operands)
            del operands
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
        except torch.OutOfMemoryError:  # the processes share the card
            continue
        except Exception as error:
            failures[problem] = f"{type(error).__name__}: {error}"[:300]
    return failures


def compile_vllms_kernels(problems: list) -> dict:
    by_layer = defaultdict(list)
    for problem in problems:
        by_layer[problem.operation, operation_of(problem).shape(problem)].append(problem)
    processes = max(1, len(os.sched_getaffinity(0)) - 2)
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        found = pool.map(failures_on_vllm, by_layer.values())
        return {problem: cause for failures in found for problem, cause in failures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="gets OPERATION.parquet for each operation")
    parser.add_argument("counts", nargs="*", metavar="OPERATION=COUNT", help="default: all three")
    parser.add_argument("--seconds", type=float, default=600, help="of timing, for each operation")
    options = parser.parse_args()
    counts = dict(each.split("=") for each in options.counts) or COUNTS
    samples = {name: sample(name, int(count)) for name, count in counts.items()}
    failures = compile_vllms_kernels([each for own in samples.values() for each in own])
    for problem, cause in failures.items():
        print(f"{problem} is left out, because vLLM's kernel failed: {cause}")
    with LiveSource() as source:
        for name, problems in samples.items():
            began, instances = time.monotonic(), operation_named(name).space.instances()
            kept = [each for each in problems if each not in failures]
            out = options.folder / f"{name}.parquet"
            for first in range(0, len(kept), BATCH):
                if time.monotonic() < began + options.seconds:
                    batch = dict.fromkeys(kept[first : first + BATCH], 1)
                    collect(source, batch, instances, out, began + options.seconds)
                    print(f"{name}: {first + len(batch)} in {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
