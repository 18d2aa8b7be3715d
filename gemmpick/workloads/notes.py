"""What the user is told about how a file was read."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from gemmpick.core.problem import Problem
from gemmpick.workloads.record import FileGemm, Skipped
from gemmpick.workloads.text import quoted


class FileNotes:
    """Each note is given once, however many records it concerns."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.unit = "line"  # what the number of a record's place counts
        self._notes: dict[str, None] = {}
        self._skipped: Counter[str] = Counter()  # by reason
        self._first_skipped: dict[str, str] = {}

    def add(self, text: str) -> None:
        self._notes[text] = None

    def unread(self, columns: Iterable[str]) -> None:
        if names := ", ".join(map(quoted, columns)):
            self.add(f"columns not read: {names}")

    def skip(self, place: int, skipped: Skipped) -> None:
        self._skipped[skipped.reason] += 1
        self._first_skipped.setdefault(skipped.reason, f"{self.unit} {place}: {skipped}")

    def skip_other_line(self, line: int, text: str) -> None:
        self.skip(line, Skipped("the line is not a row of the table", text))

    def problem_with_defaults(self, gemm: FileGemm) -> Problem:
        """Notes anything that the file left to a default."""
        problem, _, assumptions = gemm.resolved("rc", "bfloat16")
        self._notes |= dict.fromkeys(assumptions)
        return problem

    def skipped(self) -> list[str]:
        return [
            f"skipped {count:,}, first on {self._first_skipped[reason]}"
            for reason, count in self._skipped.items()
        ]

    def texts(self) -> list[str]:
        return [*self.skipped(), *self._notes]
