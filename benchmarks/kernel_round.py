"""Time new kernels beside the present ones, and print which of them earn a place.

    python benchmarks/kernel_round.py ROUND CANDIDATE... [--out timings.parquet]

A candidate is an instance, or a whole family.
An instance earns a place if it never fails, and beats every present or already chosen instance by
3% on three problems. A win must show in both of its separate timings.
"""

import argparse
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from suites import SUITES, results, workload_row

from gemmpick.collect.choosing import Chooser
from gemmpick.collect.collector import contenders
from gemmpick.collect.live import LiveSource
from gemmpick.collect.source import Job, TimingSource
from gemmpick.core.dtypes import FP8
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.problem import Problem
from gemmpick.dataset import Dataset, Measurement, Outcome, Sweep, save
from gemmpick.kernels.backends import cublaslt_plan
from gemmpick.kernels.dense import sampling
from gemmpick.kernels.dense.operation import OPERATION
from gemmpick.kernels.dense.space import SPACE, is_giant
from gemmpick.models.split import Split
from gemmpick.tune.shortlists import shortlist

MARGIN = 1.03  # twice what a finalist's two times differ by at the 90th percentile
LEAST_WINS = 3
_SAMPLE = 20_000
_BF16 = "bfloat16"

Rows = dict[str, Measurement]  # a problem's right ones, by instance


class Round(NamedTuple):
    dtype: str
    takes: Callable[[Problem], bool]
    problems: int  # that each candidate can run
    candidates: tuple[Instance, ...] = ()
    present: int = 12  # of the selector's ranking, which are timed beside torch


ROUNDS = {
    # These come in so many layouts and alignments that compiling sets the size of the round.
    "small": Round(_BF16, lambda p: min(p.n, p.k) <= 128, 20, present=6),
    "few-rows": Round(_BF16, lambda p: p.m <= 128, 60),
    "last-wave": Round(_BF16, lambda p: 100 <= p.m <= 3000 and min(p.n, p.k) >= 512, 120),
    "fp8": Round(FP8, lambda p: p.m >= 128, 80),
}


def candidates_named(names: Sequence[str]) -> tuple[Instance, ...]:
    known = {each.name: each for each in SPACE.instances()}
    if unknown := set(names) - {*known, *SPACE.families}:
        raise InputError(f"there is no family or instance {min(unknown)!r}")
    return tuple(each for each in known.values() if {each.name, each.family} & set(names))


def sampled(kernel_round: Round, seed: int) -> list[Problem]:
    """No shape of a suite, and none that training holds out."""
    rows = (workload_row(result) for suite in SUITES for result in results(suite))
    excluded = {(row["m"], row["n"], row["k"]) for row in rows}
    drawn = sampling.sample(_SAMPLE, seed, [kernel_round.dtype], excluded=excluded)
    usable = [
        problem
        for problem, is_held_out in zip(drawn, Split().held_out(drawn), strict=True)
        if kernel_round.takes(problem) and not is_held_out and not is_giant(problem)
    ]
    chosen = []
    for instance in kernel_round.candidates:
        chosen += islice(filter(instance.legality.admits, usable), kernel_round.problems)
    return list(dict.fromkeys(chosen))


def jobs_of(kernel_round: Round, problems: Iterable[Problem], gpu: Gpu) -> list[Job]:
    """Every instance is a finalist, so that each has two timings."""
    candidates = set(kernel_round.candidates)
    chooser = Chooser([each for each in SPACE.instances() if each not in candidates], gpu)
    jobs = []
    for problem in problems:
        present = shortlist(chooser, problem, kernel_round.present).instances
        instances = (*present, *contenders(problem, kernel_round.candidates))
        jobs.append(Job(problem, instances, tuple(map(str, instances))))
    return jobs


class Standing:
    """The best instance on each problem, as candidates are admitted."""

    def __init__(self, sweeps: Iterable[Sweep], candidates: Sequence[str]) -> None:
        self.rows: dict[Problem, Rows] = {}
        self.best: dict[Problem, Measurement] = {}
        for sweep in sweeps:
            right = {row.instance: row for row in sweep.measurements if row.outcome == Outcome.OK}
            if present := [row for name, row in right.items() if name not in candidates]:
                self.rows[sweep.problem] = right
                self.best[sweep.problem] = min(present, key=lambda row: row.time_us)

    def wins(self, name: str) -> list[float]:
        """Its speedups over the best, on the problems where both timings pass the margin."""
        pairs = ((self.best[each], rows[name]) for each, rows in self.rows.items() if name in rows)
        return [
            best.score_us / own.score_us
            for best, own in pairs
            if best.time_us >= MARGIN * own.time_us and best.score_us >= MARGIN * own.score_us
        ]

    def admit_best(self, names: Iterable[str]) -> str | None:
        """The one that adds the most, if any earns a place."""
        wins = {name: self.wins(name) for name in names}
        earning = [name for name in wins if len(wins[name]) >= LEAST_WINS]
        name = max(earning, key=lambda name: sum(map(math.log, wins[name])), default=None)
        for problem, rows in self.rows.items():
            if name in rows and rows[name].time_us < self.best[problem].time_us:
                self.best[problem] = rows[name]
        return name

    def summary(self, gpu: Gpu) -> str:
        """Geometric means. Each problem's best is chosen on one timing and scored on the other."""
        over_torch = [
            self.rows[problem][VENDOR.name].score_us / best.score_us
            for problem, best in self.best.items()
            if VENDOR.name in self.rows[problem] and OPERATION.is_comparable_with_vendor(problem)
        ]
        over_roofline = [best.score_us / gpu.roofline_us(each) for each, best in self.best.items()]
        speed = f"{geometric_mean(over_torch):.3f}x torch's speed, " if over_torch else ""
        return f"{speed}{geometric_mean(over_roofline):.3f}x the roofline's time"


def report(sweeps: Sequence[Sweep], candidates: Sequence[str], gpu: Gpu) -> list[str]:
    standing = Standing(sweeps, candidates)
    failures: dict[str, list[str]] = {}
    for sweep in sweeps:
        for row in sweep.measurements:
            if row.outcome != Outcome.OK:
                what = f"{row.outcome} on {sweep.problem} {row.detail[-200:]}".strip()
                failures.setdefault(row.instance, []).append(what)
    failed = [f"{name} failed on {len(each)}, first: {each[0]}" for name, each in failures.items()]
    if not standing.rows:
        return [*failed, "No problem was timed."]
    timed = Counter(name for rows in standing.rows.values() for name in rows)
    wins = {name: standing.wins(name) for name in candidates}
    before, admitted = standing.summary(gpu), []
    while name := standing.admit_best(x for x in candidates if x not in failures):
        admitted.append(name)

    def verdict(name: str) -> str:
        if name in failures:
            return "failed"
        if name in admitted:
            return "earns a place"
        if timed[name] < LEAST_WINS:
            return "too few problems"
        return "adds nothing to those above" if len(wins[name]) >= LEAST_WINS else "too few wins"

    width = max(map(len, candidates))
    lines = [f"{'instance':{width}} problems wins speedup"]
    for name in dict.fromkeys([*admitted, *candidates]):
        speedup = f"{geometric_mean(wins[name]):.3f}" if wins[name] else "-"
        lines.append(
            f"{name:{width}} {timed[name]:8} {len(wins[name]):4} {speedup:>7} {verdict(name)}"
        )
    return [
        *lines,
        *failed,
        f"Present instances: {before}",
        f"With the {len(admitted)} that earn a place: {standing.summary(gpu)}",
    ]


def run(
    kernel_round: Round,
    problems: Sequence[Problem],
    source: TimingSource,
    deadline: float,
    out: Path | None,
) -> None:
    gpu = source.setup.gpu
    sweeps = list(source.measure(jobs_of(kernel_round, problems, gpu), deadline))
    if out and sweeps:
        save(Dataset.from_sweeps(source.setup, SPACE.instances(), sweeps), out)
    print(f"{len(sweeps)} of {len(problems)} problems on the {gpu.name}")
    if not cublaslt_plan.is_available():
        print("nvmath-python is missing: no candidate had to beat cuBLASLt's instances")
    print(*report(sweeps, [each.name for each in kernel_round.candidates], gpu), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("round", choices=ROUNDS)
    parser.add_argument("candidates", nargs="+", metavar="CANDIDATE")
    parser.add_argument("--seconds", type=float, default=110, help="with compiling; default: 110")
    parser.add_argument("--problems", type=int, help="for each candidate; default: the round's")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="keep the timings in this .parquet file")
    given = parser.parse_args()
    if not given.seconds > 0 or (given.problems is not None and given.problems < 1):
        parser.error("--seconds and --problems must be above zero")
    if given.out and not given.out.parent.is_dir():
        parser.error(f"there is no folder {given.out.parent}")
    deadline = time.monotonic() + given.seconds
    kernel_round = ROUNDS[given.round]
    kernel_round = kernel_round._replace(problems=given.problems or kernel_round.problems)
    try:
        kernel_round = kernel_round._replace(candidates=candidates_named(given.candidates))
        # A kernel that hangs must not take the whole round.
        with LiveSource(timeout=20) as source:
            run(kernel_round, sampled(kernel_round, given.seed), source, deadline, given.out)
    except InputError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
