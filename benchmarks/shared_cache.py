"""Processes that compile the same kernels into one empty cache at once. Needs no GPU.

python benchmarks/shared_cache.py [--processes 8] [--rounds 10]
"""

import argparse
import json
import os
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from gemmpick.collect.benchmarker import Benchmarker
from gemmpick.collect.compiling import CompilePool
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import Problem
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.dense import families
from gemmpick.selector.cards import H100

PROBLEMS = (Problem(1, 4096, 4096), Problem(2048, 4096, 4096), Problem(512, 4095, 4095))


def one_of_each_family():
    found = {}
    for problem in PROBLEMS:
        for instance in sorted(families.space(), key=lambda each: each.legality.shared_bytes):
            if instance != VENDOR and instance.legality.admits(problem):
                found.setdefault(instance.family, (instance, Call.of(problem), H100))
    return [families.binaries(*launch) for launch in found.values()]


def build_in(cache, binary):
    os.environ["TRITON_CACHE_DIR"] = cache
    Benchmarker.build(binary)


def faults_of_a_round(binaries, processes):
    with TemporaryDirectory() as cache:
        # A pool that shares the cores with so many cards has one process.
        pools = [
            CompilePool(partial(build_in, cache), 600, os.cpu_count()) for _ in range(processes)
        ]
        futures = [pool.submit(binary) for binary in binaries for pool in pools]
        faults = [str(failure) for future in futures if (failure := future.result())]
        for pool in pools:
            pool.close()
        whole = sum(
            cubin.read_bytes().startswith(b"\x7fELF")
            and "shared" in json.loads(cubin.with_suffix(".json").read_text())
            for cubin in Path(cache).glob("*/*.cubin")
        )
    return faults if whole == len(binaries) else [*faults, f"{whole} whole binaries in the cache"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    instances = one_of_each_family()
    binaries = list(dict.fromkeys(binary for own in instances for binary in own))
    print(f"{options.processes} processes, {len(instances)} instances, {len(binaries)} binaries")
    for number in range(1, options.rounds + 1):
        if faults := faults_of_a_round(binaries, options.processes):
            sys.exit(f"round {number}: {'; '.join(faults)}")
        print(f"round {number}: no fault", flush=True)


if __name__ == "__main__":
    main()
