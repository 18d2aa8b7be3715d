"""The problems that some files hold, with how often and where each was seen."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from gemmpick.core.key import Key
from gemmpick.core.problem import PLAIN, Problem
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


class KeyEntry(NamedTuple):
    """A problem of another operation than dense GEMM, as a file gave it."""

    key: Key
    calls: int
    source: str  # the file, and any line


@dataclass
class Workload:
    forms: list[WorkloadEntry]  # in the order first seen
    notes: list[str]  # what was skipped and why, and which defaults filled in
    keys: list[KeyEntry] = field(default_factory=list)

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
            if (
                firsts.setdefault(key := form.problem._replace(alignment=None, variant=PLAIN), form)
                is not form
            ):
                others.setdefault(key, []).append(form)
        return ([first, *others.get(key, ())] for key, first in firsts.items())
