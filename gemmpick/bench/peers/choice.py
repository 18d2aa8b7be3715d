"""What a tuner returns."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from gemmpick.kernels.backends.plan import Runner

CardLock = Callable[[], AbstractContextManager[None]]  # gives exclusive use of the card


class PeerKernel(NamedTuple):
    run: Runner  # writes the operands' output, or returns a tensor of its own
    config: dict[str, Any]


class Choice(NamedTuple):
    candidates: Sequence[PeerKernel]  # the race chooses, where there are several
    seconds: float | None = None  # where choosing took less than the whole of `tune`


class UnfitError(Exception):
    """The peer cannot run this problem, or cannot run at all. The message says why."""
