"""The meter of a real card: many processes compile while one measures."""

from __future__ import annotations

import queue
import threading
import time
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from gemmpick.collect.compiling import CompilePool, Failure
from gemmpick.collect.meter import Job
from gemmpick.collect.rig import Rig, setup_of, sweep_on
from gemmpick.collect.worker import NO_STEP, OutOfTimeError, Worker, WorkerLostError
from gemmpick.dataset import Measurement, Outcome, Sweep
from gemmpick.kernels import binaries
from gemmpick.kernels.plan import Call
from gemmpick.problem import InputError, Instance, Problem

GRACE_SECONDS = 2.0  # for the problem in hand when the deadline passes
_START_SECONDS = 180.0

Builds = dict[Instance, list[Future[Failure]]]


class LiveMeter:
    """A context manager. A compile, check or timing that takes `timeout` seconds has failed."""

    def __init__(self, timeout: float = 60.0, rig: type[Rig] = Rig) -> None:
        self._timeout, self._rig = timeout, rig
        self._worker = Worker()
        try:
            self.setup = self._worker.call(partial(setup_of, rig), _START_SECONDS)
        except WorkerLostError as lost:
            raise InputError(f"the GPU could not be opened: {lost}") from None
        self._pool = CompilePool(rig.build, timeout)

    def __enter__(self) -> LiveMeter:
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.stop()
        self._pool.close()

    def measure(self, jobs: Sequence[Job], deadline: float) -> Iterator[Sweep]:
        ready: queue.PriorityQueue[int] = queue.PriorityQueue()
        builds: dict[int, Builds] = {}
        stopping = threading.Event()
        feeder = threading.Thread(target=self._feed, args=(jobs, builds, ready, stopping))
        feeder.start()
        try:
            remaining = len(jobs)
            while remaining and time.monotonic() < deadline:
                with suppress(queue.Empty, OutOfTimeError):
                    index = ready.get(timeout=0.1)
                    remaining -= 1
                    if sweep := self._sweep(jobs[index], builds.pop(index), deadline):
                        yield sweep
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
        """Compile first what the most jobs share, so that the card is soon kept busy."""
        kinds = [_binary_class(job.problem) for job in jobs]
        order = {kind: rank for rank, (kind, _) in enumerate(Counter(kinds).most_common())}
        for index in sorted(range(len(jobs)), key=lambda index: order[kinds[index]]):
            if stopping.is_set():
                return
            call = Call.of(jobs[index].problem)
            builds[index] = {each: self._builds(each, call) for each in jobs[index].instances}
            futures = [future for each in builds[index].values() for future in each]
            _when_done(futures, partial(ready.put, index))

    def _builds(self, instance: Instance, call: Call) -> list[Future[Failure]]:
        if not instance.legality.fits(self.setup.gpu):
            return [_failed(Outcome.INFEASIBLE, "needs more shared memory or a newer card")]
        try:
            return [self._pool.submit(each) for each in binaries(instance, call, self.setup.gpu)]
        except Exception as error:  # a family's fault is a recorded outcome, like any other
            return [_failed(Outcome.CRASHED, f"{type(error).__name__}: {error}")]

    def _sweep(self, job: Job, builds: Builds, deadline: float) -> Sweep | None:
        failed = {
            instance: failure
            for instance, futures in builds.items()
            for future in futures
            if (failure := future.result())
        }
        sweep = Sweep(job.problem, ())
        while instances := tuple(each for each in job.instances if each not in failed):
            work = partial(sweep_on, self._rig, job._replace(instances=instances))
            try:
                sweep = self._worker.call(work, self._timeout, deadline + GRACE_SECONDS)
                break
            except WorkerLostError as lost:
                if lost.step == NO_STEP:  # no instance is to blame, so none gets a row
                    warnings.warn(f"{job.problem} was not measured: {lost}", stacklevel=2)
                    return None
                failed[instances[lost.step]] = lost
        rows = [Measurement(i.name, f.outcome, None, detail=f.detail) for i, f in failed.items()]
        return sweep._replace(measurements=(*sweep.measurements, *rows))


def _binary_class(problem: Problem) -> object:
    """Problems that agree on this share nearly all their binaries."""
    return problem.layout, problem.dtype, *(each.pointer for each in Call.of(problem)[1:])


def _failed(outcome: Outcome, detail: str) -> Future[Failure]:
    future: Future[Failure] = Future()
    future.set_result(WorkerLostError(outcome, NO_STEP, detail))
    return future


def _when_done(futures: list[Future[Failure]], then: partial[None]) -> None:
    if waiting := [future for future in futures if not future.done()]:
        waiting[-1].add_done_callback(lambda _: _when_done(waiting[:-1], then))
    else:
        then()
