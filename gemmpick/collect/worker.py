"""A process that runs functions for us, and is replaced when it dies or hangs."""

from __future__ import annotations

import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any, TypeVar

from gemmpick.core.errors import InputError
from gemmpick.dataset import Outcome

Result = TypeVar("Result")
NO_STEP = -1

_context = multiprocessing.get_context("forkserver")
_starting = threading.Lock()
_heartbeat: Any = [NO_STEP, 0.0]  # in a worker, shared memory: its present step and when that began


def heartbeat(step: int = NO_STEP) -> None:
    """Called in a worker: restarts the timeout, and names the step to report on a failure."""
    _heartbeat[:] = step, time.monotonic()


class WorkerLostError(Exception):
    def __init__(self, outcome: Outcome, step: int, detail: str) -> None:
        super().__init__(detail)
        self.outcome, self.step, self.detail = outcome, step, detail


class OutOfTimeError(Exception):
    """The caller's deadline passed. The work did not fail."""


class Worker:
    def __init__(self, card: str | None = None) -> None:
        self.halted = False  # another thread may set this, to end a call as its deadline would
        self._card = card
        self._process: Any = None
        self._heartbeat = _context.RawArray("d", 2)

    def call(
        self, work: Callable[[], Result], timeout: float, deadline: float = math.inf
    ) -> Result:
        """Run `work` there. It may go `timeout` seconds without a `heartbeat`.

        An InputError or a lasting OSError is raised here unchanged, and is not a crash.
        """
        if self._process is None:
            self._start()
        self._heartbeat[:] = NO_STEP, time.monotonic()
        try:
            self._pipe.send(work)
            while not self._pipe.poll(0.05):
                if self.halted or time.monotonic() > deadline:
                    self.stop()
                    raise OutOfTimeError
                if time.monotonic() > self._heartbeat[1] + timeout:
                    raise self._lost(Outcome.TIMED_OUT, f"no answer in {timeout:g} s")
            result, error = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(1)
            detail = f"the worker ended with status {self._process.exitcode}"
            raise self._lost(Outcome.CRASHED, detail) from None
        if isinstance(error, InputError | OSError):
            raise error
        if error:  # a CUDA error may be sticky, so the process is replaced
            raise self._lost(Outcome.CRASHED, error)
        return result

    def stop(self) -> None:
        """Ends what the worker started too, such as a stuck assembler."""
        if self._process is not None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None

    def _start(self) -> None:
        self._pipe, far_end = _context.Pipe()
        arguments = far_end, self._heartbeat, self._card
        process = _context.Process(target=_serve, args=arguments, daemon=True)
        with _starting, _main_hidden(), _preloading():
            process.start()
        self._process = process
        far_end.close()

    def _lost(self, outcome: Outcome, detail: str) -> WorkerLostError:
        self.stop()
        return WorkerLostError(outcome, int(self._heartbeat[0]), detail)


@contextmanager
def _main_hidden() -> Iterator[None]:
    """multiprocessing would run the caller's script again in the worker, which needs none of it."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


@contextmanager
def _preloading() -> Iterator[None]:
    """Workers are forked from a server that has done the slow imports, so they start at once.

    A process has only one such server, so the program's own list of imports is kept.
    """
    own = forkserver._forkserver._preload_modules  # type: ignore[attr-defined]
    _context.set_forkserver_preload([*own, "gemmpick.collect.preload"])
    try:
        yield
    finally:
        _context.set_forkserver_preload(own)


def _serve(pipe: Connection, last_beat: Any, card: str | None) -> None:
    global _heartbeat
    _heartbeat = last_beat
    if card is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = card
    os.environ.pop("GEMMPICK_ENABLE", None)  # or our kernels would be timed as torch's
    os.environ.pop("GEMMPICK_AUTOTUNE", None)  # or the peer that uses Triton's tuner would get ours
    os.setsid()  # Ctrl-C is the parent's to handle
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, BrokenPipeError):
        while True:
            work = pipe.recv()
            try:
                pipe.send((_retried(work), None))
            except (InputError, OSError) as error:
                pipe.send((None, error))
            except Exception as error:
                pipe.send((None, f"{type(error).__name__}: {error}"[:500]))


def _retried(work: Callable[[], Result]) -> Result:
    """Processes that share a compile cache can race on its files."""
    for _ in range(2):
        with suppress(OSError):
            return work()
        time.sleep(0.1)
    return work()


def _exit_with_parent() -> None:
    """Ends this worker when the parent ends, even by SIGKILL."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.killpg(0, signal.SIGKILL)
