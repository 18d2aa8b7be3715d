"""Adds training problems to a dataset of dense GEMM, timing only the instances that may win.

    python benchmarks/suites.py > suites.csv
    python tools/guided_collection.py DATASET --exclude suites.csv --problems 11000

A model trained on DATASET chooses the instances. No shape that training holds out is added, since
a test problem needs the time of every instance.
"""

import argparse
import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gemmpick.collect.collector import contenders
from gemmpick.collect.live import LiveSource
from gemmpick.collect.source import Job
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.problem import Problem
from gemmpick.dataset import Dataset, Recorder, load
from gemmpick.kernels.dense.sampling import sample
from gemmpick.kernels.dense.space import SPACE
from gemmpick.models.split import Split
from gemmpick.models.timings import Timings
from gemmpick.tune.guidance import starting_model
from gemmpick.workloads import read_workload


class Stratum(NamedTuple):
    share: float
    dtype: str
    takes: Callable[[Problem], bool] = lambda problem: True


# Validation picks are worst on odd row counts, batches, float32 and fp8.
STRATA = (
    Stratum(0.34, "bfloat16"),
    Stratum(0.12, "bfloat16", lambda problem: problem.m > 64 and problem.m % 64 != 0),
    Stratum(0.18, "bfloat16", lambda problem: problem.batch > 1),
    Stratum(0.05, "float16"),
    Stratum(0.20, "float8_e4m3fn"),
    Stratum(0.11, "float32"),
)
_DRAWN = 8  # problems for each one that a stratum needs
_LONG_US, _SHARE_OF_LONG = 300, 0.3  # longer calls would take most of the time
_LIKELY = 4  # instances of a problem, beside torch, a random one and a seldom timed one
_SELDOM = 400  # problems on which an instance has been timed
_ROUNDS = 2


def sampled(
    count: int, seed: int, excluded: Collection[tuple[int, ...]], gpu: Gpu
) -> list[Problem]:
    random, seen, problems = np.random.default_rng(seed), set(excluded), []
    for stratum in STRATA:
        wanted = round(stratum.share * count)
        drawn = sample(_DRAWN * wanted, int(random.integers(2**31)), [stratum.dtype], excluded=seen)
        taken = [
            problem
            for problem, is_held_out in zip(drawn, Split().held_out(drawn), strict=True)
            if stratum.takes(problem) and not is_held_out
            if gpu.roofline_us(problem) < _LONG_US or random.random() < _SHARE_OF_LONG
        ][:wanted]
        seen.update(problem.sizes[:3] for problem in taken)
        problems += taken
    return [problems[at] for at in random.permutation(len(problems))]


def guided_jobs(known: Dataset, problems: Sequence[Problem], gpu: Gpu, seed: int) -> list[Job]:
    timings, space = Timings.of(known), SPACE.instances()
    training = timings.where(~Split().held_out(timings.problems))
    model = starting_model(training, known.gpu or gpu, gpu, space)
    predicted = model.log_times(problems, range(len(space)), shortlist=40)
    names = [each.name for each in training.instances]
    timed = Counter(dict(zip(names, training.timed.sum(axis=0).tolist(), strict=True)))
    # An instance is picked only on the layouts and dtypes that it has run.
    ran = {(each.name, kind) for each in timings.instances for kind in each.legality.kinds or ()}
    random, jobs = np.random.default_rng(seed), []
    for problem, log_times in zip(problems, predicted, strict=True):
        allowed = set(contenders(problem, space)) - {VENDOR}
        ranked = [space[at] for at in np.argsort(log_times, kind="stable") if space[at] in allowed]
        chosen, rest = ranked[:_LIKELY], ranked[_LIKELY:]
        seldom = [each for each in rest if timed[each.name] < _SELDOM]
        chosen += [x for group in (rest, seldom) for x in _one_of(group, random)]
        chosen += [each for each in rest if (each.name, problem.kind) not in ran][:_LIKELY]
        instances = tuple(dict.fromkeys([VENDOR, *chosen]))
        timed.update(each.name for each in instances)
        ran.update((each.name, problem.kind) for each in instances)
        jobs.append(Job(problem, instances, (VENDOR.name,), _ROUNDS))
    return jobs


def _one_of(ranked: list[Instance], random: np.random.Generator) -> list[Instance]:
    """The further down the ranking, the less likely."""
    draws = random.exponential(size=len(ranked)) * (1 + np.arange(len(ranked))) ** 1.5
    return [ranked[at] for at in np.argsort(draws)[:1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--exclude", type=Path, nargs="+", required=True, metavar="WORKLOAD")
    parser.add_argument("--problems", type=int, required=True)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    known = load([given.dataset])
    excluded = {x.sizes[:3] for x in (*known.problems, *read_workload(given.exclude).counts)}
    with LiveSource() as source:
        gpu = source.setup.gpu
        jobs = guided_jobs(
            known, sampled(given.problems, given.seed, excluded, gpu), gpu, given.seed
        )
        with Recorder(given.dataset, source.setup, SPACE.instances(), SPACE.digests()) as recorder:
            for sweep in source.measure(jobs, math.inf):
                recorder.add(sweep)


if __name__ == "__main__":
    main()
