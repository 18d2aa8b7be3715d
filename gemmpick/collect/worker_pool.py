"""Worker processes that take tasks in turn, and all end when the pool is closed."""

import math
import queue
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self, TypeVar

from gemmpick.collect.worker import Worker

Result = TypeVar("Result")


class WorkerPool:
    """A process starts with its first task. Idle ones that have started are used first."""

    def __init__(self, size: int) -> None:
        self._workers = [Worker() for _ in range(size)]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for worker in self._workers:
            worker.halted = True
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.stop()

    def submit(self, task: Callable[[], Result], timeout: float = math.inf) -> Future[Result]:
        """The future raises what `Worker.call` does."""
        return self.lend(lambda worker: worker.call(task, timeout))

    def lend(self, use: Callable[[Worker], Result]) -> Future[Result]:
        """`use` runs here, in a thread, and has a worker to itself."""
        return self._threads.submit(self._lent, use)

    def _lent(self, use: Callable[[Worker], Result]) -> Result:
        worker = self._idle.get()
        try:
            return use(worker)
        finally:
            self._idle.put(worker)
