"""A dataset that a tuning run adds to, on disk and in memory at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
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


@dataclass
class SweepStore:
    recorder: Recorder
    source: TimingSource
    space: InstanceSpace
    sweeps: list[Sweep]

    @classmethod
    @contextmanager
    def opened(cls, path: Path, source: TimingSource, space: InstanceSpace) -> Iterator[SweepStore]:
        """It starts with the sweeps that earlier runs left at `path`."""
        with Recorder(path, source.setup, space.instances, space.digests) as recorder:
            stored = stored_at(path)
            yield cls(recorder, source, space, list(stored.sweeps()) if stored else [])

    def exhaustive(self, problems: Iterable[Problem]) -> list[Job]:
        """A problem that lacks any row is timed whole, so that its instances race together."""
        return self.unfinished(
            Job(problem, tuple(contenders(problem, self.space.instances)), (VENDOR.name,))
            for problem in problems
        )

    def unfinished(self, jobs: Iterable[Job]) -> list[Job]:
        measured = self.recorder.measured
        return [job for job in jobs if set(map(str, job.instances)) - measured(job.problem)]

    def measure(
        self, jobs: Sequence[Job], deadline: float, counts: Mapping[Problem, int] | None = None
    ) -> None:
        for sweep in self.source.measure(jobs, deadline):
            sweep = sweep._replace(count=(counts or {}).get(sweep.problem, 1))
            self.recorder.add(sweep)
            self.sweeps.append(sweep)


def timings_of(sweeps: list[Sweep], setup: Setup, space: Sequence[Instance]) -> Timings | None:
    """With a column for each of `space`. None if nothing ran."""
    if not any(row.outcome == Outcome.OK for sweep in sweeps for row in sweep.measurements):
        return None
    return on_columns(Timings.of(Dataset.from_sweeps(setup, space, sweeps)), space)
