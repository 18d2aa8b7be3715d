"""What a run tells its caller on the way."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gemmpick.collect.source import Job
    from gemmpick.dataset import Sweep


class Progress:
    """Silent but for warnings. Override its methods to follow a run; any thread may call them."""

    def say(self, text: str) -> None:
        """A step begins."""

    def note(self, text: str) -> None:
        """Something in the input was skipped or assumed."""
        warnings.warn(text, stacklevel=4)

    def start(self, jobs: Sequence[Job]) -> None:
        """`collect` or `bench` is about to time these jobs, one for each problem."""

    def advance(self, sweep: Sweep) -> None:
        """One problem has been timed."""


class NoteCollector(Progress):
    """Keeps the notes in `texts`, and warns of none."""

    def __init__(self) -> None:
        self.texts: list[str] = []

    def note(self, text: str) -> None:
        self.texts.append(text)


QUIET = Progress()
