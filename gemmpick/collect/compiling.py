"""Filling Triton's disk cache from many processes."""

import os
import queue
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from gemmpick.collect.worker import Worker, WorkerLostError
from gemmpick.dataset import Outcome
from gemmpick.kernels.binary import Binary

Failure = WorkerLostError | None


class CompilePool:
    def __init__(self, build: Callable[[Binary], None], timeout: float) -> None:
        # Two cores stay free for the process that measures and the one that feeds it.
        processes = min(32, max(1, len(os.sched_getaffinity(0)) - 2))
        self._build, self._timeout = build, timeout
        self._workers = [Worker() for _ in range(processes)]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(processes)
        self._futures: dict[Binary, Future[Failure]] = {}
        self._closed = False

    def submit(self, binary: Binary) -> Future[Failure]:
        if (future := self._futures.get(binary)) is None:
            future = self._futures[binary] = self._threads.submit(self._compile, binary)
        return future

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.kill()
        self._threads.shutdown()
        for worker in self._workers:
            worker.stop()

    def _compile(self, binary: Binary) -> Failure:
        worker = self._idle.get()
        try:
            failure = self._attempt(worker, binary)
            # Processes that share a cache can trip over each other's files, so ask twice.
            if failure and failure.outcome == Outcome.CRASHED and not self._closed:
                failure = self._attempt(worker, binary)
            return failure
        finally:
            self._idle.put(worker)

    def _attempt(self, worker: Worker, binary: Binary) -> Failure:
        try:
            worker.call(partial(self._build, binary), self._timeout)
        except WorkerLostError as failure:
            return failure
        return None
