"""The interface between whoever wants timings and whatever produces them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from gemmpick.core.instance import Instance
from gemmpick.core.problem import Problem
from gemmpick.dataset import Setup, Sweep

GRACE_SECONDS = 2.0  # for the problem being timed when the deadline passes


class Job(NamedTuple):
    problem: Problem
    instances: tuple[Instance, ...]
    finalists: tuple[str, ...] = ()  # timed again and scored, whatever their first timing
    rounds: int | None = None  # for each of a finalist's two times; None: by the call's length


class TimingSource(Protocol):
    @property
    def setup(self) -> Setup: ...

    def measure(self, jobs: Sequence[Job], deadline: float) -> Iterator[Sweep]:
        """A sweep for each job, in any order, until `time.monotonic()` passes `deadline`."""
