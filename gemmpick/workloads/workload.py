"""The problems that some files hold, with how often and where each was seen."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gemmpick.core.problem import Problem
from gemmpick.workloads.record import LeadingDims


@dataclass(slots=True)
class WorkloadEntry:
    """One full problem with one set of leading dimensions."""

    problem: Problem
    leading: LeadingDims
    path: Path  # where it was first seen
    line: int  # 0 in a config or a trace
    count: int = 0
    time_us: float | None = None  # the least that the files report
    commented: bool = True  # seen only in commented-out commands


@dataclass
class Workload:
    forms: list[WorkloadEntry]  # in the order first seen
    notes: list[str]  # what was skipped and why, and which defaults filled in

    @cached_property
    def counts(self) -> dict[Problem, int]:
        """The repeats of each full problem, alignment and variant included."""
        counts: dict[Problem, int] = {}
        for form in self.forms:
            counts[form.problem] = counts.get(form.problem, 0) + form.count
        return counts

    def listing(self) -> Iterator[list[WorkloadEntry]]:
        """The forms of each (m, n, k, batch, layout, dtype, bias), the key that listings count."""
        firsts: dict[object, WorkloadEntry] = {}
        others: dict[object, list[WorkloadEntry]] = {}  # apart, as most keys have none
        for form in self.forms:
            if firsts.setdefault(key := form.problem[:7], form) is not form:
                others.setdefault(key, []).append(form)
        return ([first, *others.get(key, ())] for key, first in firsts.items())
