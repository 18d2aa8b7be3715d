"""Fitting a run into the time that the user gave it."""

import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

Result = TypeVar("Result")

_WORKLOAD_SHARE = 0.4
_PROMOTING_SECONDS = 6  # with the last problem, and the writing of the timings
_LEAST_TO_LEARN = 45  # seconds. Less would go on compiling for the audit set
_MOST_GROWTH = 8  # beyond this, one timing says too little about the next
_LEAST_GROWTH = 1.5
_HEADROOM = 0.8  # work grows a little faster than its size


class Budget(NamedTuple):
    """Moments are those of `time.monotonic`."""

    began: float
    seconds: float

    @property
    def workload_end(self) -> float:
        """A workload has all of the first minute, or its share of a longer run."""
        return min(self.began + max(60, _WORKLOAD_SHARE * self.seconds), self.promoting_start)

    @property
    def promoting_start(self) -> float:
        return self.began + self.seconds - _PROMOTING_SECONDS

    def rest(self) -> "Budget":
        now = time.monotonic()
        return Budget(now, self.began + self.seconds - now)

    def leaves_time_to_learn(self) -> bool:
        return self.rest().seconds >= _LEAST_TO_LEARN

    @property
    def audit_end(self) -> float:
        """Most of this goes on compiling, which the rest of the run then need not do."""
        return self.began + 0.5 * self.seconds

    @property
    def prior_end(self) -> float:
        """The card waits for a starting model that is late, but a weak one would cost more."""
        return self.began + 0.6 * self.seconds

    @property
    def measuring_end(self) -> float:
        """Training on what was measured takes the rest."""
        return self.began + self.seconds - min(_PROMOTING_SECONDS + 0.08 * self.seconds, 120)


def largest_by(deadline: float, work: Callable[[int], Result], least: int, most: int) -> Result:
    """Does `work` at growing sizes while the last one's time says that the next will fit.

    The first size is under eight times `least`.
    """
    size = most
    while size >= _MOST_GROWTH * least:  # so that no size is wasted just short of `most`
        size = -(-size // _MOST_GROWTH)
    while True:
        began = time.monotonic()
        result = work(size)
        now = time.monotonic()
        affordable = int(size * min(_MOST_GROWTH, _HEADROOM * (deadline - now) / (now - began)))
        if size == most or affordable < min(most, _LEAST_GROWTH * size):
            return result
        size = min(most, affordable)
