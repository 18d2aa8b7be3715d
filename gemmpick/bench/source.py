"""Live timings for `bench`, with comparisons and the card's own rates."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from tempfile import TemporaryDirectory
from typing import Any

from gemmpick.bench import comparisons
from gemmpick.bench.benchmarker import ComparingBenchmarker
from gemmpick.bench.peers import ALONE_SAMPLE, SLOW_TUNERS
from gemmpick.bench.peers.isolation import kept_cache
from gemmpick.bench.peers.pretuning import worked_ahead
from gemmpick.bench.roofline import Roofline, rate_name
from gemmpick.bench.running import sampled
from gemmpick.collect.compiling import Failure
from gemmpick.collect.live import LiveSource
from gemmpick.collect.source import Job
from gemmpick.collect.worker import WorkerLostError
from gemmpick.core.instance import Instance
from gemmpick.core.operation import AnyProblem
from gemmpick.core.problem import Problem
from gemmpick.dataset import Sweep
from gemmpick.kernels import operation_of

_SLOW = {comparisons.peer(name) for name in SLOW_TUNERS}
_MOST_PROCESSES = 8


class BenchSource(LiveSource):
    """A tuner has `timeout` seconds for a problem, compiling included.

    Tuners work ahead in `processes`, by default one for every two cores, if that makes several.
    """

    def __init__(
        self,
        timeout: float = 120.0,
        benchmarker: type[ComparingBenchmarker] = ComparingBenchmarker,
        processes: int | None = None,
    ) -> None:
        super().__init__(timeout, benchmarker)
        self._processes = processes or min(_MOST_PROCESSES, len(os.sched_getaffinity(0)) // 2)

    def baseline(self, problem: AnyProblem) -> Instance | None:
        """The worker asks the library, so that this process never opens the card."""
        with suppress(WorkerLostError):
            return self._worker.ask("baseline", problem)
        return None

    def library_has(self, instance: Instance, problem: AnyProblem) -> bool:
        with suppress(WorkerLostError):
            return self._worker.ask("library_has", instance, problem)
        return True  # the sweep will record the crash

    def presence(self, name: str) -> dict[str, str]:
        """A tuner's `version`, or why it is `missing`."""
        try:
            return self._worker.ask("presence", name)
        except WorkerLostError as lost:
            return {"missing": f"it could not be started: {lost}"}

    def roofline(self, problems: Iterable[Problem]) -> Roofline | None:
        try:
            works = (operation_of(each).work(each) for each in problems)
            by_rate = {rate_name(work): work for work in works}
            tflops = {name: self._worker.ask("tflops", work) for name, work in by_rate.items()}
            return Roofline(self._worker.ask("bandwidth_gbs"), tflops)
        except WorkerLostError as lost:
            warnings.warn(f"the card's roofline could not be measured: {lost}", stacklevel=2)
            return None

    def measure(self, jobs: Sequence[Job], deadline: float) -> Iterator[Sweep]:
        """Slow tuners start once our own compiling is over, which would lengthen their time."""
        slow = [job for job in jobs if _SLOW.intersection(job.instances)]
        builds = [
            future
            for job in slow
            for each in job.instances
            for future in self._builds(each, job.problem)
        ]
        yield from super().measure([job for job in jobs if job not in slow], deadline)
        wait(builds)
        ahead = self._to_work_ahead_on(slow)
        yield from super().measure([job for job in slow if job not in ahead], deadline)
        if ahead:
            with TemporaryDirectory(prefix="gemmpick-", ignore_cleanup_errors=True) as cache:
                ahead = worked_ahead(
                    ahead, self._benchmarker, self._processes, self._timeout, cache
                )
                yield from super().measure(ahead, deadline)

    def _to_work_ahead_on(self, jobs: Sequence[Job]) -> list[Job]:
        if self._processes < 2:
            return []
        alone = sampled([job.problem for job in jobs], 0 if kept_cache() else ALONE_SAMPLE)
        # A tuner that is short of memory may pass over a kernel, and say nothing.
        room = self.setup.gpu.memory_bytes / (2 * self._processes)
        small = (j for j in jobs if operation_of(j.problem).space.memory_needed(j.problem) < room)
        return [job for job in small if job.problem not in alone]

    def _builds(self, instance: Instance, problem: Any) -> list[Future[Failure]]:
        if instance.family == comparisons.PEER:
            return []
        if instance.family == comparisons.PLAIN:
            instance, problem = comparisons.instance_of(instance), comparisons.plain_twin(problem)
        return super()._builds(instance, problem)
