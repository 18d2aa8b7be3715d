"""Worker processes that take tasks in turn, and leave no orphan."""

import math
import queue
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self, TypeVar

from gemmpick.collect.worker import Worker

Result = TypeVar("Result")


class Crew:
    """A context manager. A process starts with its first task."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._workers = [Worker() for _ in range(size)]
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.halted = True
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.stop()

    def submit(self, task: Callable[[], Result], timeout: float = math.inf) -> Future[Result]:
        """The future raises what `Worker.call` does."""
        return self._threads.submit(self._run, task, timeout)

    def _run(self, task: Callable[[], Result], timeout: float) -> Result:
        worker = self._idle.get()
        try:
            return worker.call(task, timeout)
        finally:
            self._idle.put(worker)
