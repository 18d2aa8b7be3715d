"""Progress of a run of sweeps, on standard error."""

from __future__ import annotations

import math
import threading
import time
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.progress import BarColumn, Progress, TextColumn

from gemmpick.cli.output import remarks

if TYPE_CHECKING:
    from gemmpick.collect.meter import Job
    from gemmpick.dataset import Sweep

_LOG_SECONDS = 15  # between lines, where there is no terminal to draw a bar on


class SweepProgress:
    """Adds up every run that reports to it, from any thread."""

    def __init__(self, deadline: float = math.inf) -> None:
        self.jobs = self.done = 0
        self.outcomes: Counter[str] = Counter()
        self._deadline = deadline
        self._began = self._logged = time.monotonic()
        columns = BarColumn(), TextColumn("{task.description}")
        console = remarks.console
        self._bar = Progress(*columns, console=console, disable=not console.is_terminal)
        self._task = self._bar.add_task("compiling", total=None)
        self._lock = threading.Lock()

    def __enter__(self) -> SweepProgress:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if remarks.console.is_terminal:
            self._bar.stop()

    def start(self, jobs: Sequence[Job]) -> None:
        with self._lock:
            self.jobs += len(jobs)
            self._bar.update(self._task, total=self.jobs)

    def advance(self, sweep: Sweep) -> None:
        with self._lock:
            self.done += 1
            self.outcomes.update(each.outcome.value for each in sweep.measurements)
        now = time.monotonic()
        left = (now - self._began) / self.done * (self.jobs - self.done)
        minutes, seconds = divmod(round(max(0, min(left, self._deadline - now))), 60)
        text = f"{self.done:,} of {self.jobs:,} problems, {minutes}:{seconds:02} remaining"
        self._bar.update(self._task, advance=1, description=text)
        if not remarks.console.is_terminal and now - self._logged > _LOG_SECONDS:
            remarks.print(text)
            self._logged = now
