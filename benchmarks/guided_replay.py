"""Efficiency against the cost of measuring, for each way of collecting, on replayed timings.

    python benchmarks/guided_replay.py [DATASET] [--seeds N]

With a DATASET of another card, the starting model learns from the bundled 16-bit problems and the
DATASET is replayed. With none, it learns from the bundled 16-bit problems of the layouts rr, cr
and cc, and the bundled rc problems are replayed. Each seed sets other shapes aside to score on.
"""

import argparse
import math
import os
import random
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import numpy as np
from replaying import widely_timed

from gemmpick.collect.collector import contenders
from gemmpick.collect.replay import ReplaySource
from gemmpick.collect.source import Job
from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.instance import VENDOR
from gemmpick.dataset import BUNDLED, load
from gemmpick.models.regressor import Regressor
from gemmpick.models.scoring import Scores
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.split import Split
from gemmpick.models.timings import Timings
from gemmpick.models.transfer import AdaptedRegressor, on_columns
from gemmpick.tune.guidance import ROUND_INSTANCES, GuidedSampler, starting_model
from gemmpick.tune.sweep_store import timings_of

AUDIT_SHARE = 0.3
SCRATCH = "exhaustive, no starting model"
FEW, MANY = (1500, 3000, 6000, 12000), (30000, 60000)
BUDGETS = {"guided": FEW, "random": FEW, "exhaustive": FEW + MANY, SCRATCH: FEW + MANY}


def guided(prior, pool, source, seed):
    guide, sweeps, measured = GuidedSampler(prior, pool, seed), [], None
    while jobs := guide.next_round(measured):
        sweeps += source.measure(jobs, math.inf)
        measured = timings_of(sweeps, source.setup, prior.instances).usable()
    return sweeps


def unguided(prior, pool, source, seed, most):
    draw = random.Random(seed)
    jobs = []
    for problem in draw.sample(pool, len(pool)):
        others = [each for each in contenders(problem, prior.instances) if each != VENDOR]
        jobs.append(Job(problem, (VENDOR, *draw.sample(others, min(len(others), most - 1)))))
    return list(source.measure(jobs, math.inf))


def efficiency(model, audit):
    costs = model.log_times(audit.problems, range(len(audit.instances)))
    found = Scores.of(audit, costs).summary()["efficiency"]
    return found["mean"], found["p10"]


def curves(prior, whole, source, seed):
    """(strategy, measurements) -> (replayed seconds, mean, p10)."""
    held_out = Split(share=AUDIT_SHARE, seed=seed).held_out(whole.problems)
    audit, pool = whole.where(held_out), whole.where(~held_out).problems
    everything = unguided(prior, pool, source, seed, len(prior.instances))
    runs = {
        "guided": guided(prior, pool, source, seed),
        "random": unguided(prior, pool, source, seed, ROUND_INSTANCES),
        "exhaustive": everything,
        SCRATCH: everything,
    }
    points = {("starting model", 0): (0, *efficiency(prior, audit))}
    for name, sweeps in runs.items():
        spent = np.cumsum([len(sweep.measurements) for sweep in sweeps])
        for budget in (each for each in BUDGETS[name] if each <= spent[-1]):
            taken = sweeps[: np.searchsorted(spent, budget, "right")]
            timings = timings_of(taken, source.setup, prior.instances).usable()
            timings = replace(timings, instances=prior.instances)
            if name == SCRATCH:
                model = Regressor.fit(timings, prior.gpu, TrainingSettings(seed=seed))
            else:
                model = AdaptedRegressor.of(prior, timings, seed)
            points[name, budget] = sum(s.seconds for s in taken), *efficiency(model, audit)
    return points


def needed(curve, level):
    """Where the mean first reaches `level`, between budgets on a log scale. None if never."""
    for (fewer, below), (more, above) in pairwise(curve):
        if above >= level:
            share = (level - below) / (above - below) if below < level else 0
            return fewer * (more / fewer) ** share


def print_savings(means):
    """What exhaustive collection takes to match each guided point that beats the starting model."""
    curves = {}
    for (name, budget), mean in means.items():
        curves.setdefault(name, []).append((budget, mean))
    for budget, mean in curves["guided"]:
        if mean > means["starting model", 0]:
            ratios = []
            for rival in ("exhaustive", SCRATCH):
                theirs = needed(curves[rival], mean)
                last = curves[rival][-1][0]
                ratio = f"{theirs / budget:.1f}x" if theirs else f"over {last / budget:.1f}x"
                ratios.append(f"{rival}: {ratio}")
            print(f"A mean of {mean:.4f} takes {budget:,} guided; {'; '.join(ratios)}")


def datasets(path):
    """What to start from, and what to replay. They share no shape."""

    def part(dataset, wanted):
        marks = np.array([ITEM_BYTES[p.dtype] == 2 and wanted(p) for p in dataset.problems])
        return dataset.where(marks[dataset.rows["problem"]])

    bundled = load([BUNDLED])
    replayed = part(load([path]) if path else bundled, lambda p: bool(path) or p.layout == "rc")
    replayed = widely_timed(replayed)
    shapes = {problem[:3] for problem in replayed.problems}
    return part(bundled, lambda problem: problem[:3] not in shapes), replayed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", nargs="?", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()

    known, replayed = datasets(options.dataset)
    space = list(replayed.instances.values())
    whole = on_columns(Timings.of(replayed), space).usable()
    prior = starting_model(Timings.of(known), known.gpu, replayed.gpu, space)
    source = ReplaySource(replayed)

    print(f"Starting from {len(known.problems):,} problems; replaying {len(whole.problems):,}.")
    runs = [curves(prior, whole, source, seed) for seed in range(options.seeds)]
    print(f"{'strategy':30} measurements  GPU seconds    mean     p10")
    means = {}
    for point in (point for point in runs[0] if all(point in run for run in runs)):
        seconds, means[point], p10 = np.mean([run[point] for run in runs], axis=0)
        print(f"{point[0]:30} {point[1]:12,} {seconds:12.1f}  {means[point]:.4f}  {p10:.4f}")
    print_savings(means)


if __name__ == "__main__":
    main()
