"""Adding up one file's records into a workload's forms."""

import math
from collections import Counter
from pathlib import Path

from gemmpick.core.errors import InputError
from gemmpick.core.problem import Problem
from gemmpick.workloads.record import PACKED, Gemm, Leading, Record, Skipped, Skips
from gemmpick.workloads.workload import WorkloadEntry

MAX_FORMS = 1_000_000  # distinct problems in one workload
_RECENT_GEMMS = 20_000

Forms = dict[tuple[Problem, Leading], WorkloadEntry]


class Tally:
    def __init__(self, path: Path, defaults: Problem, forms: Forms, unit: str = "line") -> None:
        """A record's place is the number of a `unit` of the file."""
        self.path, self._defaults, self._forms = path, defaults, forms
        self.skips = Skips(unit)
        self.has_gemms = False
        self._has_lines = unit == "line"
        self._recent: dict[Gemm, tuple[WorkloadEntry, list[str]]] = {}
        self._remarks: Counter[str] = Counter()

    def add(self, place: int, found: Record | Skipped) -> None:
        if isinstance(found, Skipped):
            self.skips.add(place, found)
            return
        gemm, repeats, time_us, commented = found
        line = place if self._has_lines else 0
        try:
            form, remarks = self._recent.get(gemm) or self._resolved(gemm, line)
        except Skipped as skipped:
            if repeats:
                self.skips.add(place, skipped)
            return
        if line < form.line and form.path is self.path:  # from a postponed range
            form.line = line
            self._forms[form.problem, form.leading] = self._forms.pop((form.problem, form.leading))
        if time_us and 0 < time_us < (form.time_us or math.inf):
            form.time_us = time_us
        if repeats:
            self._count(form, repeats, commented)
            for remark in remarks:
                self._remarks[remark] += 1
            if commented:
                self._remarks["commented-out commands are read too"] += 1

    def add_problem(self, problem: Problem, calls: int) -> None:
        self._count(self._form(problem, PACKED, 0), calls, False)

    def notes(self) -> list[str]:
        remarks = [f"{text} ({count:,} of the records)" for text, count in self._remarks.items()]
        return [*self.skips.notes(), *remarks]

    def _count(self, form: WorkloadEntry, repeats: int, commented: bool) -> None:
        self.has_gemms = True
        form.count += repeats
        form.commented &= commented

    def _resolved(self, gemm: Gemm, line: int) -> tuple[WorkloadEntry, list[str]]:
        problem, leading, remarks = gemm.resolved(self._defaults.layout, self._defaults.dtype)
        if len(self._recent) >= _RECENT_GEMMS:
            self._recent.clear()
        self._recent[gemm] = self._form(problem, leading, line), remarks
        return self._recent[gemm]

    def _form(self, problem: Problem, leading: Leading, line: int) -> WorkloadEntry:
        form = self._forms.setdefault(
            (problem, leading), WorkloadEntry(problem, leading, self.path, line)
        )
        if len(self._forms) > MAX_FORMS:
            raise InputError(f"the workload is over the limit of {MAX_FORMS:,} distinct problems")
        return form
