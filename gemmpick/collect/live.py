"""Timings from a real card: many processes compile while one measures."""

from __future__ import annotations

import math
import queue
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any, Self

from gemmpick.collect.benchmarker import Benchmarker, ask_of
from gemmpick.collect.compiling import CompilePool, Failure, require_disk_space
from gemmpick.collect.source import GRACE_SECONDS, Job
from gemmpick.collect.worker import NO_STEP, OutOfTimeError, Worker, WorkerLostError
from gemmpick.core.errors import InputError
from gemmpick.core.instance import Instance
from gemmpick.dataset import Measurement, Outcome, Setup, Sweep
from gemmpick.kernels import operation_of

_START_SECONDS = 180.0
_WATCH_SECONDS = 10.0  # between looks for other processes on the card

Builds = dict[Instance, list[Future[Failure]]]


class MeasuringWorker(Worker):
    """A worker that holds one benchmarker, and with it the card."""

    def __init__(
        self, benchmarker: type[Benchmarker], timeout: float, card: str | None = None
    ) -> None:
        super().__init__(card)
        self._ask_of, self._timeout = partial(ask_of, benchmarker), timeout
        try:
            self.setup: Setup = self.call(
                partial(self._ask_of, attrgetter("setup")), _START_SECONDS
            )
        except WorkerLostError as lost:
            raise InputError(f"the GPU could not be opened: {lost}") from None

    def ask(self, method: str, *arguments: object, deadline: float = math.inf) -> Any:
        """Calls the benchmarker's method, and raises what `call` does."""
        work = partial(self._ask_of, methodcaller(method, *arguments))
        return self.call(work, self._timeout, deadline + GRACE_SECONDS)


class LiveSource:
    """A context manager. A compile, check or timing that takes `timeout` seconds has failed.

    `card` is a value for CUDA_VISIBLE_DEVICES. `cards` counts the sources that share the cores.
    """

    def __init__(
        self,
        timeout: float = 60.0,
        benchmarker: type[Benchmarker] = Benchmarker,
        card: str | None = None,
        cards: int = 1,
    ) -> None:
        self._timeout, self._benchmarker = timeout, benchmarker
        self._worker = MeasuringWorker(benchmarker, timeout, card)
        self.setup, self._next_watch = self._worker.setup, 0.0
        self._pool = CompilePool(benchmarker.build, timeout, cards)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.stop()
        self._pool.close()

    def halt(self) -> None:
        """Safe from any thread. From now on, every deadline counts as passed."""
        self._worker.halted = True

    def measure(self, jobs: Sequence[Job], deadline: float) -> Iterator[Sweep]:
        ready: queue.PriorityQueue[int] = queue.PriorityQueue()
        builds: dict[int, Builds] = {}
        stopping = threading.Event()
        feeder = threading.Thread(target=self._feed, args=(jobs, builds, ready, stopping))
        feeder.start()
        try:
            remaining = len(jobs)
            while remaining and time.monotonic() < deadline and not self._worker.halted:
                with suppress(queue.Empty, OutOfTimeError):
                    index = ready.get(timeout=0.1)
                    remaining -= 1
                    if sweep := self._sweep(jobs[index], builds.pop(index), deadline):
                        yield sweep
                        self._warn_if_shared(deadline)
        finally:
            stopping.set()
            feeder.join()

    def _feed(
        self,
        jobs: Sequence[Job],
        builds: dict[int, Builds],
        ready: queue.PriorityQueue[int],
        stopping: threading.Event,
    ) -> None:
        """Starts each job's compiles, and puts its position into `ready` once they have ended."""
        for index in compile_order(jobs):
            if stopping.is_set():
                return
            job = jobs[index]
            builds[index] = {each: self._builds(each, job.problem) for each in job.instances}
            futures = [future for each in builds[index].values() for future in each]
            _when_done(futures, partial(ready.put, index))

    def _builds(self, instance: Instance, problem: Any) -> list[Future[Failure]]:
        if not instance.legality.fits(self.setup.gpu):
            return [_failed(Outcome.INFEASIBLE, "needs more shared memory or a newer card")]
        try:
            plan = operation_of(problem).space.plan(instance, problem, self.setup.gpu)
            return list(map(self._pool.submit, plan.binaries(self.setup.gpu)))
        except Exception as error:  # an error in a family is recorded as a crash
            return [_failed(Outcome.CRASHED, f"{type(error).__name__}: {error}")]

    def _sweep(self, job: Job, builds: Builds, deadline: float) -> Sweep | None:
        failed = {
            instance: failure
            for instance, futures in builds.items()
            for future in futures
            if (failure := future.result())
        }
        try:
            return sweep_despite_crashes(
                partial(self._worker.ask, "sweep", deadline=deadline), job, failed
            )
        except WorkerLostError as lost:  # no instance caused it, so none gets a row
            warnings.warn(f"{job.problem} was not measured: {lost}", stacklevel=2)
            return None

    def _warn_if_shared(self, deadline: float) -> None:
        if time.monotonic() < self._next_watch:
            return
        self._next_watch = time.monotonic() + _WATCH_SECONDS
        with suppress(WorkerLostError):
            if self._worker.ask("is_shared", deadline=deadline):
                self._next_watch = math.inf
                warnings.warn(
                    f"another process is using the {self.setup.gpu.name}: "
                    "timings taken while it computes will be too long",
                    stacklevel=2,
                )


def sweep_despite_crashes(
    sweep_of: Callable[[Job], Sweep], job: Job, failed: dict[Instance, WorkerLostError]
) -> Sweep:
    """An instance that ends the worker joins `failed`, and the rest are measured again."""
    sweep = Sweep(job.problem, ())
    while instances := tuple(each for each in job.instances if each not in failed):
        try:
            sweep = sweep_of(job._replace(instances=instances))
            break
        except WorkerLostError as lost:
            if lost.step == NO_STEP:
                raise
            failed[instances[lost.step]] = lost
    if any(failure.outcome == Outcome.CRASHED for failure in failed.values()):
        require_disk_space()
    rows = [Measurement(i.name, f.outcome, None, detail=f.detail) for i, f in failed.items()]
    return sweep._replace(measurements=(*sweep.measurements, *rows))


def compile_order(jobs: Sequence[Job]) -> list[int]:
    """Positions in `jobs`. The most widely shared binaries come first, to keep the card busy."""
    kinds = [operation_of(job.problem).space.binary_class(job.problem) for job in jobs]
    order = {kind: rank for rank, (kind, _) in enumerate(Counter(kinds).most_common())}
    return sorted(range(len(jobs)), key=lambda index: order[kinds[index]])


def _failed(outcome: Outcome, detail: str) -> Future[Failure]:
    future: Future[Failure] = Future()
    future.set_result(WorkerLostError(outcome, NO_STEP, detail))
    return future


def _when_done(futures: list[Future[Failure]], then: partial[None]) -> None:
    if waiting := [future for future in futures if not future.done()]:
        waiting[-1].add_done_callback(lambda _: _when_done(waiting[:-1], then))
    else:
        then()
