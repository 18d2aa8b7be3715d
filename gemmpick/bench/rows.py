"""What `bench` makes of its sweeps: a row for each problem, and the figures over them."""

import json
import math
import statistics
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gemmpick.bench import comparisons
from gemmpick.collect.source import Job
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.problem import Problem
from gemmpick.dataset import Measurement, Outcome, Sweep
from gemmpick.models.scoring import SLOWER, efficiency_figures

Row = dict[str, Any]

_TIMED = "time_us", "torch_us", "speedup", "plain", "tuned", "tuned_us", "efficiency", "tuning_s"


class Contenders(NamedTuple):
    """What is timed on one problem."""

    picked: Instance
    vendor: Instance  # torch, on a plain weight
    plain: Instance | None  # what would be picked for a plain weight, where this one is preshuffled
    tuners: Sequence[str]
    space: Sequence[Instance]  # the rivals of the pick for tuned, if that is asked for

    @property
    def scored(self) -> tuple[Instance, ...]:
        return (self.picked, self.vendor, *([self.plain] if self.plain else []))

    def job(self, problem: Problem) -> Job:
        listed = self.vendor, *self.scored, *self.space, *map(comparisons.peer, self.tuners)
        instances = tuple(sorted(dict.fromkeys(listed), key=comparisons.is_comparison))
        return Job(problem, instances, (VENDOR.name, self.picked.name))


def row_of(sweep: Sweep, entry: Contenders) -> Row:
    by_name = {each.instance: each for each in sweep.measurements}
    ours, vendor, *plain = scored = [by_name[each.name] for each in entry.scored]
    space = [by_name[each.name] for each in entry.space if each.name in by_name]
    for each in space:
        if each.outcome == Outcome.WRONG and each not in scored:
            message = f"{each.instance}, which was not picked, is wrong on {sweep.problem}"
            warnings.warn(message, stacklevel=3)
    row: Row = {
        "problem": str(sweep.problem),
        "instance": entry.picked.name,
        "outcome": Outcome.OK.value,
        "sm_mhz": sweep.sm_mhz,
        "throttled": sweep.throttled,
    }
    if entry.tuners:
        row["peers"] = {name: cell(by_name[comparisons.peer(name).name]) for name in entry.tuners}
    if failure := _failure(scored):
        return row | failure
    time_us, torch_us = _score(ours), _score(vendor)
    row |= {"time_us": time_us, "torch_us": torch_us, "speedup": round(torch_us / time_us, 4)}
    if entry.plain:
        row["plain"] = {"instance": comparisons.instance_of(entry.plain).name}
        row["plain"]["time_us"] = _score(plain[0])
    if entry.space:
        finalists = [each for each in (*space, ours) if each.score_us]
        tuned = min(finalists, key=lambda each: each.time_us or math.inf)
        row |= {"tuned": tuned.instance, "tuned_us": _score(tuned)}
        row |= {"efficiency": _efficiency(tuned, ours), "tuning_s": round(sweep.seconds, 6)}
    return row


def cell(measurement: Measurement) -> Row:
    """What the report says of one tuner on one problem."""
    if measurement.outcome != Outcome.OK:
        return {"outcome": measurement.outcome.value, "detail": measurement.detail}
    found = json.loads(measurement.detail)
    time_us = found["candidates"][found["chosen"]]["time_us"]
    return {"outcome": Outcome.OK.value, "time_us": time_us, **found}


def outlier_jobs(rows: Mapping[Problem, Row], entries: Mapping[Problem, Contenders]) -> list[Job]:
    jobs = []
    for problem, row in rows.items():
        if row.get("efficiency", 1) < 1 / SLOWER:
            entry = entries[problem]
            tuned = next(each for each in entry.space if each.name == row["tuned"])
            jobs.append(Job(problem, (entry.picked, tuned), (row["instance"], row["tuned"])))
    return jobs


def retimed(row: Row, sweep: Sweep) -> Row:
    """Efficiency takes the second timing. Speed-ups keep the first, to avoid selection bias."""
    by_name = {each.instance: each for each in sweep.measurements}
    ours, tuned = by_name[row["instance"]], by_name[row["tuned"]]
    if failure := _failure([ours]):
        return {name: row[name] for name in row if name not in _TIMED} | failure
    if tuned.outcome != Outcome.OK:
        warnings.warn(f"{tuned.instance} failed when timed again on {sweep.problem}", stacklevel=3)
        return row
    return row | {
        "efficiency": _efficiency(tuned, ours),
        "first_efficiency": row["efficiency"],
        "retimed": {"time_us": _score(ours), "tuned_us": _score(tuned)},
    }


def _failure(measurements: Sequence[Measurement]) -> Row:
    for each in measurements:
        if each.outcome != Outcome.OK:
            detail = f"{each.instance}: {each.detail or each.outcome}"
            return {"outcome": each.outcome.value, "detail": detail}
    return {}


def _efficiency(tuned: Measurement, ours: Measurement) -> float:
    return round(min(1.0, _score(tuned) / _score(ours)), 4)


def _score(measurement: Measurement) -> float:
    return round(measurement.score_us or math.nan, 3)


def grouped(rows: Mapping[Problem, Row], key: Callable[[Problem], str]) -> dict[str, Any]:
    groups: dict[str, list[Row]] = {}
    for problem, row in rows.items():
        groups.setdefault(key(problem), []).append(row)
    return {name: summary_of(groups[name]) for name in sorted(groups)}


def summary_of(rows: Sequence[Row]) -> dict[str, Any]:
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
    share_slower = statistics.fmean(each < 1 / SLOWER for each in speedups)
    summary["speedup"] = spread(speedups) | {"share_slower": share_slower}
    summary["share_vendor"] = statistics.fmean(row["instance"] == VENDOR.name for row in timed)
    summary["total_us"] = {
        name: sum(row["count"] * row[column] for row in timed)
        for name, column in (("picked", "time_us"), ("torch", "torch_us"))
    }
    if efficiencies := [row["efficiency"] for row in timed if "efficiency" in row]:
        once = np.ones(len(efficiencies))
        summary["efficiency"] = efficiency_figures(np.array(efficiencies), once)
        first = [row.get("first_efficiency", row["efficiency"]) for row in timed]
        summary["first_efficiency"] = efficiency_figures(np.array(first), once)
        summary["retimed"] = sum("retimed" in row for row in timed)
    if gains := [row["plain"]["time_us"] / row["time_us"] for row in timed if "plain" in row]:
        summary["preshuffle"] = {"problems": len(gains), **spread(gains)}
    return summary


def spread(ratios: Sequence[float]) -> dict[str, float]:
    return {"geomean": statistics.geometric_mean(ratios), "min": min(ratios), "max": max(ratios)}
