"""Sharing one GPU between processes that mostly compile, so that each times on an idle card."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

AWAY, BESIDE_OTHERS, ALONE = fcntl.LOCK_UN, fcntl.LOCK_SH, fcntl.LOCK_EX


class Turns:
    def __init__(self, lock: Path) -> None:
        self._file, self.held = lock.open("a"), AWAY

    @contextmanager
    def taken(self, turn: int) -> Iterator[None]:
        before = self.held
        try:
            self._change(turn)
            yield
        finally:
            self._change(before)

    def _change(self, turn: int) -> None:
        if turn == self.held:
            return
        if self.held != AWAY and torch.cuda.is_initialized():
            torch.cuda.synchronize()
        fcntl.flock(self._file, turn)
        self.held = turn
