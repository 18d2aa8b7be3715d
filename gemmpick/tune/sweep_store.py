"""A dataset that a tuning run adds to, on disk and in memory at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gemmpick.collect.source import Job, TimingSource
from gemmpick.core.instance import Instance
from gemmpick.core.problem import Problem
from gemmpick.dataset import Dataset, Outcome, Recorder, Setup, Sweep
from gemmpick.dataset.loading import stored_at
from gemmpick.kernels import DENSE, operation_named
from gemmpick.models.checked_forms import CheckedForms
from gemmpick.models.timings import Timings
from gemmpick.models.transfer import on_columns


class InstanceSpace(NamedTuple):
    instances: Sequence[Instance]
    digests: Mapping[str, str]  # of each family's code
    operation: str = DENSE

    def large_names(self) -> set[str]:
        """Of the instances whose family is too large to time whole."""
        return set(
            map(str, filter(operation_named(self.operation).space.is_sampled, self.instances))
        )


def instances_in_words(space: InstanceSpace, likeliest: int) -> str:
    if space.large_names():
        return f"every Triton instance and the {likeliest} likeliest of cuBLASLt's"
    return "every instance"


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

    def unfinished(self, jobs: Iterable[Job], any_sample: bool = True) -> list[Job]:
        """A job that lacks any row is timed whole, so that its instances race together.

        With `any_sample`, as many other instances of a large family will do. Each new selector
        finds others likely.
        """
        large = self.space.large_names() if any_sample else set()

        def is_finished(job: Job) -> bool:
            wanted, done = set(map(str, job.instances)), self.recorder.measured(job.problem)
            return wanted - large <= done and len(wanted & large) <= len(done & large)

        return [job for job in jobs if not is_finished(job)]

    def measure(
        self, jobs: Sequence[Job], deadline: float, counts: Mapping[Problem, int] | None = None
    ) -> None:
        for sweep in self.source.measure(jobs, deadline):
            sweep = sweep._replace(count=(counts or {}).get(sweep.problem, 1))
            self.recorder.add(sweep)
            self.sweeps.append(sweep)


def timings_of(
    sweeps: list[Sweep],
    setup: Setup,
    space: Sequence[Instance],
    checked: CheckedForms | None = None,
) -> Timings | None:
    """With a column for each of `space`. None if nothing ran. `checked` is as in `Timings.of`."""
    if not any(row.outcome == Outcome.OK for sweep in sweeps for row in sweep.measurements):
        return None
    return on_columns(Timings.of(Dataset.from_sweeps(setup, space, sweeps), checked), space)
