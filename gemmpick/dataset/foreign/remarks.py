"""What the user should know about how a file was read."""

import warnings
from collections import Counter
from pathlib import Path

from gemmpick.problem import Problem
from gemmpick.workloads.record import Gemm, Skipped

_DEFAULTS = Problem(1, 1, 1)


class Remarks:
    """Each is said once, however many rows it concerns."""

    def __init__(self) -> None:
        self._notes: dict[str, None] = {}
        self._skips: Counter[str] = Counter()
        self._first_skips: dict[str, str] = {}

    def note(self, text: str) -> None:
        self._notes[text] = None

    def skip(self, line: int, skipped: Skipped) -> None:
        self._skips[skipped.reason] += 1
        self._first_skips.setdefault(skipped.reason, f"line {line}: {skipped}")

    def resolved(self, gemm: Gemm) -> Problem:
        """The problem, with a note of anything that the file left to a default."""
        problem, _, assumptions = gemm.resolved(_DEFAULTS.layout, _DEFAULTS.dtype)
        self._notes |= dict.fromkeys(assumptions)
        return problem

    def skips(self) -> list[str]:
        return [
            f"skipped {count:,}, first on {self._first_skips[reason]}"
            for reason, count in self._skips.items()
        ]

    def warn(self, path: Path) -> None:
        for text in (*self.skips(), *self._notes):
            warnings.warn(f"{path}: {text}", stacklevel=2)
