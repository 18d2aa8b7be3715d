"""Stored timings as a `TimingSource`, to run a collection with no GPU."""

import time
from collections.abc import Iterator, Sequence

from gemmpick.collect.source import Job
from gemmpick.core.errors import InputError
from gemmpick.dataset import Dataset, Setup, Sweep


class NoLibrary:
    """For a made-up source of `bench`, which has no card to ask."""

    def baseline(self, problem):
        return None

    def library_has(self, instance, problem):
        return True


class ReplaySource(NoLibrary):
    """Answers with what the dataset holds. With `pace` 1, it takes as long as the card did."""

    def __init__(self, dataset: Dataset, pace: float = 0.0) -> None:
        if dataset.gpu is None:
            raise InputError("only a dataset that gemmpick collected can be replayed")
        self.setup = Setup(dataset.gpu, dataset.versions, dataset.method)
        self._sweeps = {sweep.problem: sweep for sweep in dataset.sweeps()}
        self._pace = pace

    def measure(self, jobs: Sequence[Job], deadline: float) -> Iterator[Sweep]:
        for job in jobs:
            if time.monotonic() >= deadline:
                return
            if (stored := self._sweeps.get(job.problem)) is None:
                raise InputError(f"the replayed dataset has no timings of {job.problem}")
            wanted = {instance.name for instance in job.instances}
            rows = tuple(row for row in stored.measurements if row.instance in wanted)
            seconds = stored.seconds * len(rows) / len(stored.measurements)
            time.sleep(self._pace * seconds)
            yield stored._replace(measurements=rows, seconds=seconds)
