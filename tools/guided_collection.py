"""Adds timings of cuBLASLt's kernels to a dataset of dense GEMM, a sample for each problem.

    python benchmarks/suites.py > suites.csv
    python tools/guided_collection.py DATASET --exclude suites.csv --minutes 6

The run has three parts. A census times every kernel once in each form that has its own binary, so
that all are checked. Rounds then time the likeliest on new training problems. Last, the dataset's
held-out problems get the 600 likeliest, and those for which no time is left are listed. With
`--audit`, the problems of that dataset get them instead, and those timings go into its file. While
the card times one round, another process trains the model that chooses the next.
"""

import argparse
import math
import multiprocessing
import random
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import compress, count, islice, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gemmpick.collect.live import LiveSource
from gemmpick.collect.source import Job, TimingSource
from gemmpick.core.dtypes import FP8, HALF_DTYPES
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import LAYOUTS, Problem, Variant
from gemmpick.dataset import Recorder, load
from gemmpick.kernels.dense.sampling import sample
from gemmpick.kernels.dense.space import SPACE
from gemmpick.models.regressor import Regressor
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.split import Split
from gemmpick.models.timings import Timings, legal_pairs
from gemmpick.models.transfer import on_columns
from gemmpick.selector.model import Shortlist
from gemmpick.workloads import read_workload

INSTANCES = SPACE.instances()
IS_SAMPLED = np.array(list(map(SPACE.is_sampled, INSTANCES)))
FORMS = [
    *(
        Problem(1, 1, 1, 1, layout, dtype, bias)
        for dtype, layout, bias in product(HALF_DTYPES, LAYOUTS, (False, True))
    ),
    *(
        Problem(1, 1, 1, dtype=FP8, variant=Variant("tensor", out_dtype, fast_accum))
        for out_dtype, fast_accum in product(HALF_DTYPES, (False, True))
    ),
]
TUNED = 600  # the likeliest kernels, of which the fastest counts as tuned
_GUIDE = TrainingSettings(rounds=150, learning_rate=0.2, network_steps=8000)
_FEWEST_ROWS = 15  # of a problem that the guide learns from, so that it is ready in time
_CONSIDERED = Shortlist(16, 400, 40, 200)
_SURE, _UNSURE = 26, 52  # kernels of a problem, by how far the model's two learners disagree
_FIRST_PICKS, _OF_TRITON, _RETIMED = 5, 3, 6
_OF_TRITON_ALONE = 8  # on a problem that none of cuBLASLt's kernels takes
_LONG_US = 150  # a longer call gets half as many kernels, and is drawn less often
_FIRST_NOISE, _LAST_NOISE = 0.14, 0.05  # on predicted times, so that the model meets surprises
_CENSUS_PROBLEMS, _CENSUS_CHOICES = 20, 400  # of each form
_HELD_OUT_SHARE = 0.35  # of the time
_ROUND_SECONDS, _ROUND_PROBLEMS, _BATCH = 40, 1000, 40
_SERVED_SHARE, _FP8_SHARE = 0.4, 0.07


class Step(NamedTuple):
    jobs: Callable[[Regressor, int], list[Job]]  # takes the guide and a seed
    seconds: float
    path: Path  # of the dataset that gets its timings


def guide_from(path: Path, seed: int = 0) -> Regressor:
    """Predicts every kernel, checked or not, from the training problems that have some."""
    known = load([path])
    timings = on_columns(Timings.of(known), INSTANCES)
    is_useful = has_sampled(timings.problems) & ~Split().held_out(timings.problems)
    training = timings.where(is_useful & (timings.timed_by_problem >= _FEWEST_ROWS)).with_instances(
        INSTANCES
    )
    return Regressor.fit(training, known.gpu, _GUIDE._replace(seed=seed))


def has_sampled(problems: Sequence[Problem]) -> np.ndarray:
    return legal_pairs(problems, list(compress(INSTANCES, IS_SAMPLED))).any(axis=1)


def new_problems(seed: int, taken: set[tuple[int, ...]], gpu: Gpu) -> Iterator[Problem]:
    """Aligned training problems, many of them layers at a count of rows that a server might see."""
    draw = random.Random(seed)
    for batch in count():
        half, scaled = (sample(2000, 1000 * seed + batch, [x]) for x in (HALF_DTYPES[0], FP8))
        layers = [x for x in half if (x.layout, x.batch) == ("rc", 1) and min(x.n, x.k) >= 512]
        drawn = []
        for problem, fp8 in zip(half, scaled, strict=True):
            if (chance := draw.random()) < _FP8_SHARE:
                problem = fp8._replace(bias=False, variant=draw.choice(FORMS[-4:]).variant)
            elif chance < _FP8_SHARE + _SERVED_SHARE / 2:  # half of the others are not aligned
                problem = draw.choice(layers)._replace(m=round(2 ** draw.uniform(4, 12)))
            drawn.append(problem)
        for problem in compress(drawn, has_sampled(drawn) & ~Split().held_out(drawn)):
            is_quick = draw.random() < (_LONG_US / (gpu.roofline_us(problem) + 1)) ** 1.5
            if is_quick and problem.sizes[:3] not in taken:
                taken.add(problem.sizes[:3])
                yield problem


def likely_jobs(
    problems: Sequence[Problem], noise: float, guide: Regressor, seed: int
) -> list[Job]:
    scored = guide.predicted(problems, _CONSIDERED)
    draw, jobs = np.random.default_rng(seed), []
    tiles = [(x.params.get("block_m"), x.params.get("block_n")) for x in INSTANCES]
    tile_at = np.unique(list(map(str, tiles)), return_inverse=True)[1]
    orders = [ranked(log_us, IS_SAMPLED) for log_us in scored.log_us]
    apart = np.abs(scored.disagreement)
    doubts = [own[order[:_SURE]].sum() for own, order in zip(apart, orders, strict=True)]
    sizes = np.interp(np.argsort(np.argsort(doubts)), (0, len(doubts)), (_SURE, _UNSURE))
    for problem, log_us, order, size in zip(problems, scored.log_us, orders, sizes, strict=True):
        errors = draw.normal(size=len(tiles)) + 0.5 * draw.normal(size=len(tiles))[tile_at]
        wanted = int(size) // (2 if guide.gpu.roofline_us(problem) > _LONG_US else 1)
        explored = ranked(log_us + noise * errors, IS_SAMPLED)[:wanted]
        of_triton = [at for at in ranked(log_us, ~IS_SAMPLED) if INSTANCES[at] != VENDOR]
        del of_triton[_OF_TRITON if len(order) else _OF_TRITON_ALONE :]
        jobs.append(job_of(problem, [*order[:_FIRST_PICKS], *explored, *of_triton], 1))
    return jobs


def census_jobs(taken: Collection[tuple[int, ...]], guide: Regressor, seed: int) -> list[Job]:
    """Each kernel goes to the problem, among a few of each form, on which it looks best."""
    draw, jobs = np.random.default_rng(seed), []
    for form in FORMS:
        sides = 16 * np.rint(2 ** draw.uniform(0, 8.5, (_CENSUS_CHOICES, 2))).astype(int)
        depths = 128 * draw.integers(4, 32, _CENSUS_CHOICES)
        drawn = [
            form._replace(m=m, n=n, k=k)
            for (m, n), k in zip(sides.tolist(), depths.tolist(), strict=True)
            if (m, n, k) not in taken
        ]
        drawn = list(compress(drawn, ~Split().held_out(drawn)))
        legal = legal_pairs(drawn, INSTANCES) & IS_SAMPLED
        chosen = list(range(_CENSUS_PROBLEMS))
        while (left := legal & ~legal[chosen].any(axis=0)).any():
            chosen.append(int(left.sum(axis=1).argmax()))
        problems = [drawn[at] for at in chosen]
        log_us = guide.predicted(problems).log_us
        regret = np.where(legal[chosen], log_us - log_us.min(axis=1, keepdims=True), np.inf)
        home = np.where(legal.any(axis=0), regret.argmin(axis=0), -1)
        for at, problem in enumerate(problems):
            first = ranked(log_us[at], IS_SAMPLED)[:_FIRST_PICKS]
            jobs.append(job_of(problem, [*first, *np.flatnonzero(home == at)], 1))
    return jobs


def held_out_jobs(path: Path, is_audit: bool, guide: Regressor, seed: int) -> list[Job]:
    """In random order. The fastest Triton instances are timed again, beside the kernels."""
    timings = on_columns(Timings.of(load([path])), INSTANCES)
    is_test = is_audit or Split().held_out(timings.problems)
    test = timings.where(is_test & has_sampled(timings.problems))
    scored = guide.predicted(test.problems, Shortlist(16, 2 * TUNED, 40, TUNED))
    jobs = []
    for at, problem in enumerate(test.problems):
        rows = np.flatnonzero((test.problem_at == at) & test.timed)
        fastest = test.instance_at[rows[np.argsort(test.time_us[rows])]]
        likeliest = ranked(scored.log_us[at], IS_SAMPLED)[:TUNED]
        jobs.append(job_of(problem, [*fastest[~IS_SAMPLED[fastest]][:_RETIMED], *likeliest], 3))
    return random.Random(0).sample(jobs, len(jobs))


def ranked(log_us: np.ndarray, among: np.ndarray) -> np.ndarray:
    at = np.flatnonzero(among & np.isfinite(log_us))
    return at[np.argsort(log_us[at], kind="stable")]


def job_of(problem: Problem, columns: Sequence[int], rounds: int) -> Job:
    instances = tuple(dict.fromkeys([VENDOR, *(INSTANCES[at] for at in columns)]))
    return Job(problem, instances, (VENDOR.name,), rounds)


def steps_for(
    path: Path, audit: Path | None, excluded: Collection[tuple[int, ...]], seconds: float, seed: int
) -> list[Step]:
    """The census is always finished. No shape of `audit` becomes a training problem."""
    known, audited = load([path]), load([audit]).problems if audit else []
    taken = {*excluded, *(problem.sizes[:3] for problem in (*known.problems, *audited))}
    problems = new_problems(seed, taken, known.gpu)
    rounds = max(1, round(seconds * (1 - _HELD_OUT_SHARE) / _ROUND_SECONDS) - 1)
    steps = []
    for noise in np.geomspace(_FIRST_NOISE, _LAST_NOISE, rounds):
        jobs = partial(likely_jobs, list(islice(problems, _ROUND_PROBLEMS)), noise)
        steps.append(Step(jobs, _ROUND_SECONDS, path))
    steps.insert(1, Step(partial(census_jobs, taken), math.inf, path))
    test = partial(held_out_jobs, audit or path, audit is not None)
    return [*steps, Step(test, seconds * _HELD_OUT_SHARE, audit or path)]


def planned(step: Step, path: Path, seed: int) -> list[Job]:
    return step.jobs(guide_from(path, seed), seed)


def collect(source: TimingSource, path: Path, steps: Sequence[Step]) -> list[Job]:
    """The guide learns from `path`. Gives the jobs of the last step for which no time was left."""
    with ExitStack() as stack:
        planner = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        # All are opened first, so that an unsuitable dataset is refused before anything is timed.
        recorders = {
            each: stack.enter_context(Recorder(each, source.setup, INSTANCES, SPACE.digests()))
            for each in {step.path for step in steps}
        }
        coming = planner.submit(planned, steps[0], path, 0)
        for number, step in enumerate(steps, 1):
            jobs, began, done = coming.result(), time.monotonic(), set()
            if number < len(steps):
                coming = planner.submit(planned, steps[number], path, number)
            # A source takes problems kind by kind, so only whole batches keep the mix.
            for start in range(0, len(jobs), _BATCH):
                if time.monotonic() < began + step.seconds or not coming.done():
                    for sweep in source.measure(jobs[start : start + _BATCH], math.inf):
                        recorders[step.path].add(sweep)
                        done.add(sweep.problem)
            print(f"Step {number} timed {len(done)} of {len(jobs)} problems.", flush=True)
    return [job for job in jobs if job.problem not in done]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--exclude", type=Path, nargs="+", required=True, metavar="WORKLOAD")
    parser.add_argument("--audit", type=Path, metavar="DATASET")
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    excluded = {problem.sizes[:3] for problem in read_workload(given.exclude).counts}
    steps = steps_for(given.dataset, given.audit, excluded, 60 * given.minutes, given.seed)
    with LiveSource() as source:
        for job in collect(source, given.dataset, steps):
            print(f"No time was left for the held-out problem {job.problem}.")


if __name__ == "__main__":
    main()
