"""A dataset that a tuning run adds to, on disk and in memory at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from gemmpick.collect.collector import contenders
from gemmpick.collect.source import Job, TimingSource
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.problem import Problem
from gemmpick.dataset import Dataset, Outcome, Recorder, Setup, Sweep
from gemmpick.dataset.loading import stored_at
from gemmpick.kernels import DENSE
from gemmpick.models.timings import Timings
from gemmpick.models.transfer import on_columns


class InstanceSpace(NamedTuple):
    instances: Sequence[Instance]
    digests: Mapping[str, str]  # of each family's code
    operation: str = DENSE


class SweepStore:
    def __init__(
        self, recorder: Recorder, source: TimingSource, space: InstanceSpace, sweeps: list[Sweep]
    ) -> None:
        self._recorder, self._source, self._space = recorder, source, space
        self.sweeps, self.setup = sweeps, source.setup

    @classmethod
    @contextmanager
    def opened(cls, path: Path, source: TimingSource, space: InstanceSpace) -> Iterator[SweepStore]:
        """With what earlier runs of the same space left there."""
        with Recorder(path, source.setup, space.instances, space.digests) as recorder:
            stored = stored_at(path)
            yield cls(recorder, source, space, list(stored.sweeps()) if stored else [])

    def exhaustive(self, problems: Iterable[Problem]) -> list[Job]:
        """Whole sweeps of those that lack a row, so that all their instances race together."""
        return self.unfinished(
            Job(problem, tuple(contenders(problem, self._space.instances)), (VENDOR.name,))
            for problem in problems
        )

    def unfinished(self, jobs: Iterable[Job]) -> list[Job]:
        measured = self._recorder.measured
        return [job for job in jobs if set(map(str, job.instances)) - measured(job.problem)]

    def measure(
        self, jobs: Sequence[Job], deadline: float, counts: Mapping[Problem, int] | None = None
    ) -> None:
        for sweep in self._source.measure(jobs, deadline):
            sweep = sweep._replace(count=(counts or {}).get(sweep.problem, 1))
            self._recorder.add(sweep)
            self.sweeps.append(sweep)


def timings_of(sweeps: list[Sweep], setup: Setup, space: Sequence[Instance]) -> Timings | None:
    """With a column for each of `space`. None if nothing ran."""
    if not any(row.outcome == Outcome.OK for sweep in sweeps for row in sweep.measurements):
        return None
    return on_columns(Timings.of(Dataset.from_sweeps(setup, space, sweeps)), space)
