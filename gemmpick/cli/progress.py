"""Showing a run: its progress on standard error, then its result."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, TypeVar

from gemmpick.cli.output import print_json, remarks
from gemmpick.experiments import Progress

if TYPE_CHECKING:
    from rich.progress import Progress as Bar

    from gemmpick.collect.source import Job
    from gemmpick.dataset import Sweep

_LOG_SECONDS = 15  # between lines, where there is no terminal to draw a bar on
Result = TypeVar("Result")


def run_and_print(
    function: Callable[..., Result], options: Mapping[str, Any], print_text: Callable[[Any], None]
) -> Result:
    """Calls a function of `experiments` with a command's options, which have its keywords' names.

    The figures are printed even where they could not be logged or written to a page.
    """
    keywords = dict(options)
    show = print_json if keywords.pop("json") else print_text
    try:
        with closing(PrintedProgress(keywords.get("minutes", math.inf))) as progress:
            result: Any = function(**keywords, progress=progress)
    except BaseException as error:
        if unsaved := getattr(error, "result", None):
            show(unsaved.as_dict())
        raise
    show(result.as_dict())
    return result


class PrintedProgress(Progress):
    """Adds up every run of sweeps that reports to it, from any thread."""

    def __init__(self, minutes: float) -> None:
        self._jobs = self._done = 0
        self._deadline = time.monotonic() + 60 * minutes
        self._began = self._logged = time.monotonic()
        self._bar: Bar | None = None
        self._lock = threading.Lock()

    def close(self) -> None:
        if self._bar:
            self._bar.stop()

    def say(self, text: str) -> None:
        remarks.print(text)

    def note(self, text: str) -> None:
        remarks.print(f"note: {text}")

    def start(self, jobs: Sequence[Job]) -> None:
        with self._lock:
            if not self._jobs:
                self._began = self._logged = time.monotonic()
            if self._bar is None and remarks.console.is_terminal:
                self._bar = _started_bar()
            self._jobs += len(jobs)

    def advance(self, sweep: Sweep) -> None:
        with self._lock:
            self._done += 1
            done, jobs, now = self._done, self._jobs, time.monotonic()
            left = (now - self._began) / done * (jobs - done)
            minutes, seconds = divmod(round(max(0, min(left, self._deadline - now))), 60)
            text = f"{done:,} of {jobs:,} problems, {minutes}:{seconds:02} remaining"
            if self._bar:
                self._bar.update(self._bar.task_ids[0], total=jobs, advance=1, description=text)
            elif now - self._logged > _LOG_SECONDS:
                remarks.print(text)
                self._logged = now


def _started_bar() -> Bar:
    from rich.progress import BarColumn, TextColumn
    from rich.progress import Progress as Bar

    bar = Bar(BarColumn(), TextColumn("{task.description}"), console=remarks.console)
    bar.add_task("compiling", total=None)
    bar.start()
    return bar
