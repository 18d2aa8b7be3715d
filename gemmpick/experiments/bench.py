"""Picks against torch, live, in one run, with every result checked."""

import math
import statistics
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gemmpick import kernels
from gemmpick.collect.collector import contenders, measurable
from gemmpick.collect.meter import Job, Meter
from gemmpick.dataset import Measurement, Outcome, Sweep
from gemmpick.experiments.groups import GROUPINGS
from gemmpick.experiments.scoring import SLOWER, efficiency_figures
from gemmpick.problem import VENDOR, Gpu, InputError, Instance, Problem

Row = dict[str, Any]


def bench(
    meter: Meter,
    counts: Mapping[Problem, int],
    pick: Callable[[Problem, Gpu], Instance],
    exhaustive: bool = False,
    on_start: Callable[[Sequence[Job]], None] = lambda jobs: None,
    on_sweep: Callable[[Sweep], None] = lambda sweep: None,
) -> dict[str, Any]:
    """With `exhaustive`, the whole space is timed too, which gives the efficiency."""
    gpu, space = meter.setup.gpu, kernels.space()
    picks = {problem: pick(problem, gpu) for problem in measurable(counts, gpu)}
    jobs = []
    for problem, picked in picks.items():
        if picked.family not in kernels.FAMILIES:
            raise InputError(f"the selector picks {picked}, which is not one of gemmpick's kernels")
        others = contenders(problem, space) if exhaustive else []
        instances = tuple(dict.fromkeys([VENDOR, picked, *others]))
        jobs.append(Job(problem, instances, (VENDOR.name, picked.name)))
    on_start(jobs)
    rows = {}
    for sweep in meter.measure(jobs, math.inf):
        rows[sweep.problem] = _row(sweep, picks[sweep.problem], exhaustive)
        rows[sweep.problem]["count"] = counts[sweep.problem]
        rows[sweep.problem]["roofline_us"] = round(gpu.roofline_us(sweep.problem), 3)
        on_sweep(sweep)
    rows = {problem: rows[problem] for problem in picks if problem in rows}
    return _summary(list(rows.values())) | {
        "unmeasured": len(counts) - len(rows),
        "gpu": gpu.name,
        "versions": meter.setup.versions,
        "method": meter.setup.method,
        "by": {name: _grouped(rows, key) for name, key in GROUPINGS.items()},
        "results": list(rows.values()),
    }


def _row(sweep: Sweep, picked: Instance, exhaustive: bool) -> Row:
    by_name = {each.instance: each for each in sweep.measurements}
    ours, vendor = by_name[picked.name], by_name[VENDOR.name]
    for each in sweep.measurements:
        if each.outcome == Outcome.WRONG and each not in (ours, vendor):
            message = f"{each.instance}, which was not picked, is wrong on {sweep.problem}"
            warnings.warn(message, stacklevel=3)
    row: Row = {
        "problem": str(sweep.problem),
        "instance": picked.name,
        "outcome": (vendor if ours.outcome == Outcome.OK else ours).outcome.value,
        "sm_mhz": sweep.sm_mhz,
        "throttled": sweep.throttled,
    }
    if row["outcome"] != Outcome.OK:
        failed = vendor if ours.outcome == Outcome.OK else ours
        return row | {"detail": f"{failed.instance}: {failed.detail or failed.outcome}"}
    time_us, torch_us = _score(ours), _score(vendor)
    row |= {"time_us": time_us, "torch_us": torch_us, "speedup": round(torch_us / time_us, 4)}
    if exhaustive:
        finalists = [each for each in sweep.measurements if each.score_us]
        tuned = min(finalists, key=lambda each: each.time_us or math.inf)
        row |= {"tuned": tuned.instance, "tuned_us": _score(tuned)}
        row["efficiency"] = round(min(1.0, _score(tuned) / time_us), 4)
    return row


def _score(measurement: Measurement) -> float:
    return round(measurement.score_us or math.nan, 3)


def _grouped(rows: Mapping[Problem, Row], key: Callable[[Problem], str]) -> dict[str, Any]:
    groups: dict[str, list[Row]] = {}
    for problem, row in rows.items():
        groups.setdefault(key(problem), []).append(row)
    return {name: _summary(groups[name]) for name in sorted(groups)}


def _summary(rows: Sequence[Row]) -> dict[str, Any]:
    """Each distinct problem counts once, except in the totals, which follow the call counts."""
    timed = [row for row in rows if row["outcome"] == Outcome.OK]
    wrong = sum(row["outcome"] == Outcome.WRONG for row in rows)
    summary: dict[str, Any] = {
        "problems": len(rows),
        "wrong": wrong,
        "failed": len(rows) - len(timed) - wrong,
    }
    if not timed:
        return summary
    speedups = [row["speedup"] for row in timed]
    summary["speedup"] = {
        "geomean": statistics.geometric_mean(speedups),
        "min": min(speedups),
        "max": max(speedups),
        "share_slower": statistics.fmean(each < 1 / SLOWER for each in speedups),
    }
    summary["share_vendor"] = statistics.fmean(row["instance"] == VENDOR.name for row in timed)
    summary["total_us"] = {
        name: sum(row["count"] * row[column] for row in timed)
        for name, column in (("picked", "time_us"), ("torch", "torch_us"))
    }
    if efficiencies := [row["efficiency"] for row in timed if "efficiency" in row]:
        once = np.ones(len(efficiencies))
        summary["efficiency"] = efficiency_figures(np.array(efficiencies), once)
    return summary
