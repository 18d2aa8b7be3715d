"""Filling Triton's disk cache from many processes."""

import errno
import os
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path

import triton

from gemmpick.collect.worker import Worker, WorkerLostError
from gemmpick.collect.worker_pool import WorkerPool
from gemmpick.dataset import Outcome
from gemmpick.kernels.backends.binary import Binary

Failure = WorkerLostError | None
_LEAST_FREE_BYTES = 16 * 2**20


class CompilePool:
    def __init__(self, build: Callable[[Binary], None], timeout: float, cards: int) -> None:
        # For each card, two cores stay free for the process that measures and its feeder.
        processes = min(32, max(1, len(os.sched_getaffinity(0)) // cards - 2))
        self._build, self._timeout = build, timeout
        self._workers = WorkerPool(processes)
        self._futures: dict[Binary, Future[Failure]] = {}

    def submit(self, binary: Binary) -> Future[Failure]:
        if (future := self._futures.get(binary)) is None:
            future = self._futures[binary] = self._workers.lend(partial(self._compile, binary))
        return future

    def close(self) -> None:
        self._workers.close()

    def _compile(self, binary: Binary, worker: Worker) -> Failure:
        failure = self._attempt(worker, partial(self._build, binary))
        # The fault may be a damaged file in the cache, so try once more without reading it.
        if failure and failure.outcome == Outcome.CRASHED:
            failure = self._attempt(worker, partial(_build_afresh, self._build, binary))
        return failure

    def _attempt(self, worker: Worker, work: Callable[[], None]) -> Failure:
        try:
            worker.call(work, self._timeout)
        except WorkerLostError as failure:
            return failure
        return None


def _build_afresh(build: Callable[[Binary], None], binary: Binary) -> None:
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.always_compile = True
        build(binary)


def require_disk_space() -> None:
    """An assembler that finds the disk full fails as it would on a bad kernel."""
    for folder in filter(Path.is_dir, (Path(triton.knobs.cache.dir), Path(tempfile.gettempdir()))):
        if shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
            message = "no room left for compiling: make some, and run the same command again"
            raise OSError(errno.ENOSPC, message, str(folder))
