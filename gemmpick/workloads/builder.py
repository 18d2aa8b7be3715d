"""Adding up one file's records into a workload's entries."""

import math
from collections import Counter
from pathlib import Path

from gemmpick.core.errors import InputError
from gemmpick.core.key import Key
from gemmpick.core.problem import Problem
from gemmpick.workloads.notes import FileNotes
from gemmpick.workloads.record import PACKED, FileGemm, LeadingDims, Record, Skipped
from gemmpick.workloads.workload import KeyEntry, WorkloadEntry

MAX_PROBLEMS = 1_000_000  # distinct problems in one workload
_RECENT_GEMMS = 20_000

Entries = dict[tuple[Problem, LeadingDims], WorkloadEntry]


class WorkloadBuilder:
    def __init__(
        self,
        path: Path,
        defaults: Problem,
        entries: Entries,
        keys: dict[Key, KeyEntry],
        unit: str = "line",
    ) -> None:
        self.path, self._defaults, self._entries, self._keys = path, defaults, entries, keys
        self.file_notes = FileNotes(path, unit)
        self.has_gemms = False
        self._recent: dict[FileGemm, tuple[WorkloadEntry, list[str]]] = {}
        self._remarks: Counter[str] = Counter()

    def add(self, place: int, found: Record | Skipped) -> None:
        if isinstance(found, Skipped):
            self.file_notes.skip(place, found)
            return
        gemm, repeats, time_us, commented = found
        line = place if self.file_notes.unit == "line" else 0
        try:
            entry, remarks = self._recent.get(gemm) or self._resolved(gemm, line)
        except Skipped as skipped:
            if repeats:
                self.file_notes.skip(place, skipped)
            return
        if line < entry.line and entry.path is self.path:  # from a postponed range
            entry.line, key = line, (entry.problem, entry.leading)
            self._entries[key] = self._entries.pop(key)
        if time_us and 0 < time_us < (entry.time_us or math.inf):
            entry.time_us = time_us
        if repeats:
            self._count(entry, repeats, commented)
            self._remarks.update(remarks)
            if commented:
                self._remarks["commented-out commands are read too"] += 1

    def add_problem(self, problem: Problem, calls: int) -> None:
        self._count(self._entry(problem, PACKED, 0), calls, False)

    def add_key(self, key: Key, calls: int, line: int = 0) -> None:
        self.has_gemms = True
        source = f"{self.path}: line {line}" if line else str(self.path)
        first = self._keys.get(key) or KeyEntry(key, 0, source)
        self._keys[key] = first._replace(calls=first.calls + calls)
        _check_size(len(self._keys))

    def notes(self) -> list[str]:
        remarks = [f"{text} ({count:,} of the records)" for text, count in self._remarks.items()]
        return [*self.file_notes.texts(), *remarks]

    def _count(self, entry: WorkloadEntry, repeats: int, commented: bool) -> None:
        self.has_gemms = True
        entry.count += repeats
        entry.commented &= commented

    def _resolved(self, gemm: FileGemm, line: int) -> tuple[WorkloadEntry, list[str]]:
        problem, leading, remarks = gemm.resolved(self._defaults.layout, self._defaults.dtype)
        if len(self._recent) >= _RECENT_GEMMS:
            self._recent.clear()
        self._recent[gemm] = self._entry(problem, leading, line), remarks
        return self._recent[gemm]

    def _entry(self, problem: Problem, leading: LeadingDims, line: int) -> WorkloadEntry:
        entry = self._entries.setdefault(
            (problem, leading), WorkloadEntry(problem, leading, self.path, line)
        )
        _check_size(len(self._entries))
        return entry


def _check_size(problems: int) -> None:
    if problems > MAX_PROBLEMS:
        raise InputError(f"the workload is over the limit of {MAX_PROBLEMS:,} distinct problems")
