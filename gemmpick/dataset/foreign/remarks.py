"""What the user should know about how a file was read."""

import warnings
from pathlib import Path

from gemmpick.core.problem import Problem
from gemmpick.workloads.record import Gemm, Skips

_DEFAULTS = Problem(1, 1, 1)


class Remarks:
    """Each is said once, however many rows it concerns."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._notes: dict[str, None] = {}
        self.skips = Skips()

    def note(self, text: str) -> None:
        self._notes[text] = None

    def resolved(self, gemm: Gemm) -> Problem:
        """The problem, with a note of anything that the file left to a default."""
        problem, _, assumptions = gemm.resolved(_DEFAULTS.layout, _DEFAULTS.dtype)
        self._notes |= dict.fromkeys(assumptions)
        return problem

    def warn(self) -> None:
        for text in (*self.skips.notes(), *self._notes):
            warnings.warn(f"{self.path}: {text}", stacklevel=2)
