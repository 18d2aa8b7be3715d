"""Collects dense GEMM on some of an H100's or H200's SMs, for a card that has fewer.

    python benchmarks/suites.py > suites.csv
    python tools/fewer_sms.py train FOLDER 104 64 88 120 --exclude suites.csv
    python tools/fewer_sms.py test FOLDER 114 78

Each count gets a dataset, such as `64sm.parquet`. `train` times the likeliest instances on new
problems. `test` times every Triton instance and the 600 likeliest of cuBLASLt's on problems of the
bundled audit set. `--compile` only fills Triton's cache for that, with no GPU.
"""

import argparse
import math
import os
import random
import time
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import compress, islice
from pathlib import Path

from guided_collection import (
    INSTANCES,
    IS_SAMPLED,
    TUNED,
    job_of,
    likely_jobs,
    new_problems,
    ranked,
)
from part_of_card import PartOfCard

from gemmpick.collect.live import LiveSource, compile_order
from gemmpick.collect.source import Job
from gemmpick.collect.worker_pool import WorkerPool
from gemmpick.core.problem import Problem
from gemmpick.dataset import BUNDLED, Recorder, bundled_for, load
from gemmpick.kernels import DENSE
from gemmpick.kernels.dense.sampling import sample
from gemmpick.kernels.dense.space import SPACE
from gemmpick.models.regressor import Regressor
from gemmpick.models.split import Split
from gemmpick.selector.cards import H100
from gemmpick.selector.model import Shortlist
from gemmpick.tune.starting_models import shipped_model
from gemmpick.tune.sweep_store import InstanceSpace
from gemmpick.workloads import read_workload

DTYPE = "bfloat16"  # another dtype would need as many binaries again
_TEST_PROBLEMS = 100
_PROBLEMS_PER_SECOND, _UNALIGNED_SHARE, _NOISE = 16, 0.2, 0.1


def training_jobs(guide: Regressor, count: int, taken: set[tuple[int, ...]]) -> list[Job]:
    """Each count of SMs has its own problems."""
    seed, others = guide.gpu.sms, round(_UNALIGNED_SHARE * count)
    aligned = (x for x in new_problems(seed, taken, guide.gpu) if x.dtype == DTYPE)
    drawn = [x for x in sample(20 * others, seed, [DTYPE]) if x.sizes[:3] not in taken]
    unaligned = (x for x in compress(drawn, ~Split().held_out(drawn)) if not _is_aligned(x))
    problems = [*islice(aligned, count - others), *islice(unaligned, others)]
    return likely_jobs(random.Random(seed).sample(problems, len(problems)), _NOISE, guide, seed)


def _is_aligned(problem: Problem) -> bool:
    return min(problem.numbers["vector_inputs"], problem.numbers["vector_c"]) == 16


def test_jobs(guide: Regressor, problems: Sequence[Problem]) -> list[Job]:
    scored = guide.predicted(problems, Shortlist(16, 2 * TUNED, 40, TUNED))
    small, jobs = list(compress(INSTANCES, ~IS_SAMPLED)), []
    for problem, log_us in zip(problems, scored.log_us, strict=True):
        job = job_of(problem, ranked(log_us, IS_SAMPLED)[:TUNED], 3)
        instances = dict.fromkeys([*job.instances, *SPACE.contenders(problem, small)])
        jobs.append(job._replace(instances=tuple(instances)))
    return jobs


def planned(
    is_test: bool, counts: Sequence[int], seconds: float, excluded: Collection[tuple[int, ...]]
) -> dict[int, list[Job]]:
    """The H100's shipped model chooses the instances."""
    known, audit = bundled_for(DENSE), load([BUNDLED.with_name("h200_audit.parquet")])
    model = shipped_model(known, H100, InstanceSpace(INSTANCES, SPACE.digests(), DENSE))
    if model is None:
        raise SystemExit("The shipped selector is not of the bundled timings: rebuild it first.")
    guides = {sms: replace(model, gpu=model.gpu._replace(sms=sms)) for sms in counts}
    if is_test:
        problems = [each for each in audit.problems if each.dtype == DTYPE]
        problems = random.Random(0).sample(problems, _TEST_PROBLEMS)
        return {sms: test_jobs(guide, problems) for sms, guide in guides.items()}
    taken = {*excluded, *(each.sizes[:3] for each in audit.problems)}
    count = round(_PROBLEMS_PER_SECOND * seconds)
    return {sms: training_jobs(guide, count, taken) for sms, guide in guides.items()}


def compile_all(jobs: Sequence[Job]) -> None:
    ordered = (jobs[at] for at in compile_order(jobs))
    plans = (SPACE.plan(each, job.problem, H100) for job in ordered for each in job.instances)
    binaries = dict.fromkeys(binary for plan in plans for binary in plan.binaries(H100))
    with WorkerPool(len(os.sched_getaffinity(0))) as pool:
        for future in [pool.submit(partial(PartOfCard.build, each)) for each in binaries]:
            future.result()


def collect(jobs: dict[int, list[Job]], folder: Path, seconds: float) -> None:
    with ThreadPoolExecutor(len(jobs)) as threads:  # a process takes seconds to open the card
        sources = list(threads.map(lambda sms: LiveSource(benchmarker=PartOfCard(sms)), jobs))
    for source, (sms, own) in zip(sources, jobs.items(), strict=True):
        path, began, done = folder / f"{sms}sm.parquet", time.monotonic(), 0
        with source, Recorder(path, source.setup, INSTANCES, SPACE.digests()) as recorder:
            for sweep in source.measure(own, began + seconds):
                recorder.add(sweep)
                done += 1
        print(f"{sms} SMs: {done} of {len(own)} in {time.monotonic() - began:.0f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("part", choices=("train", "test"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("sms", type=int, nargs="+")
    parser.add_argument("--exclude", type=Path, nargs="+", metavar="WORKLOAD")
    parser.add_argument("--seconds", type=float, default=25, help="of training, for each count")
    parser.add_argument("--compile", action="store_true")
    given = parser.parse_args()
    if not (is_test := given.part == "test") and not given.exclude:
        parser.error("train needs --exclude, so that no suite's shape is learnt")
    suites = read_workload(given.exclude).counts if given.exclude else ()
    jobs = planned(is_test, given.sms, given.seconds, {each.sizes[:3] for each in suites})
    if given.compile:
        compile_all([job for own in jobs.values() for job in own])
    else:
        collect(jobs, given.folder, math.inf if is_test else given.seconds)


if __name__ == "__main__":
    main()
