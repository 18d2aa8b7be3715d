"""Adding up one file's records into a workload's entries."""

import math
from collections import Counter

from gemmpick.core.operation import AnyProblem
from gemmpick.core.problem import Problem
from gemmpick.workloads.notes import FileNotes
from gemmpick.workloads.record import PACKED, FileGemm, LeadingDims, Record, Skipped
from gemmpick.workloads.text import check_limit
from gemmpick.workloads.workload import WorkloadEntry

MAX_PROBLEMS = 1_000_000  # distinct problems in one workload
_RECENT_PROBLEMS = 20_000

Entries = dict[tuple[AnyProblem, LeadingDims], WorkloadEntry]


class WorkloadBuilder:
    def __init__(self, notes: FileNotes, defaults: Problem, entries: Entries) -> None:
        self.notes, self.defaults, self._entries = notes, defaults, entries
        self.has_gemms = False
        self.remarks: Counter[str] = Counter()  # the records that each concerns
        self._recent: dict[object, tuple[WorkloadEntry, list[str]]] = {}

    def add(self, place: int, found: Record | Skipped) -> None:
        if isinstance(found, Skipped):
            self.notes.skip(place, found)
            return
        gemm, repeats, time_us, commented, form = found
        line = place if self.notes.unit == "line" else 0
        try:
            entry, remarks = self._recent.get(gemm) or self._resolved(gemm, line)
        except Skipped as skipped:
            if repeats:
                self.notes.skip(place, skipped)
            return
        if line < entry.line and entry.path is self.notes.path:  # from a postponed range
            entry.line, key = line, (entry.problem, entry.leading)
            self._entries[key] = self._entries.pop(key)
        if time_us and 0 < time_us < (entry.time_us or math.inf):
            entry.time_us = time_us
        if repeats:
            self.has_gemms = True
            if form and form not in entry.forms:
                entry.forms = *entry.forms, form
            entry.count += repeats
            entry.commented &= commented
            self.remarks.update(remarks)
            if commented:
                self.remarks["commented-out commands are read too"] += 1

    def all_notes(self) -> list[str]:
        remarks = [f"{text} ({count:,} of the records)" for text, count in self.remarks.items()]
        return [*self.notes.texts(), *remarks]

    def _resolved(self, gemm: FileGemm | AnyProblem, line: int) -> tuple[WorkloadEntry, list[str]]:
        problem, leading, remarks = (
            gemm.resolved(self.defaults.layout, self.defaults.dtype)
            if isinstance(gemm, FileGemm)
            else (gemm, PACKED, [])
        )
        entry = WorkloadEntry(problem, leading, self.notes.path, line)
        entry = self._entries.setdefault((problem, leading), entry)
        check_limit(len(self._entries), MAX_PROBLEMS, "distinct problems in a workload")
        if len(self._recent) >= _RECENT_PROBLEMS:
            self._recent.clear()
        self._recent[gemm] = entry, remarks
        return entry, remarks
