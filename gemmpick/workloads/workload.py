"""The problems that some files hold, with how often and where each was seen."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from gemmpick.workloads.record import LayerForm, LeadingDims


@dataclass(slots=True)
class WorkloadEntry:
    """One problem of any operation, with one set of leading dimensions."""

    problem: Any  # a `Problem`, or a `Key` that its operation has yet to check
    leading: LeadingDims
    path: Path  # where it was first seen
    line: int  # 0 in a config or a trace
    count: int = 0
    time_us: float | None = None  # the least that the files report
    commented: bool = True  # seen only in commented-out commands
    forms: tuple[LayerForm, ...] = ()  # of the layers that run it, where it comes from a model

    @property
    def source(self) -> str:
        return f"{self.path}:{self.line}" if self.line else str(self.path)


@dataclass
class Workload:
    entries: list[WorkloadEntry]  # in the order first seen
    notes: list[str]  # what was skipped and why, and which defaults filled in

    @cached_property
    def counts(self) -> dict[Any, int]:
        """The calls of each problem, whatever its leading dimensions."""
        counts: Counter[Any] = Counter()
        for entry in self.entries:
            counts[entry.problem] += entry.count
        return dict(counts)
