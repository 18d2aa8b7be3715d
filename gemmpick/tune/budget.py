"""Fitting a run into the time that the user gave it."""

import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

Result = TypeVar("Result")

_WORKLOAD_SHARE = 0.4
_PROMOTING_SECONDS = 6  # this includes the last problem, and saving the timings
_LEAST_TO_LEARN = 45  # seconds. Compiling for the audit set would use up a shorter time
_FULL_AUDIT_SECONDS = 2  # for each problem, compiling included
_MOST_GROWTH = 8  # the time of one size says little about a size that is many times larger
_LEAST_GROWTH = 1.5
_HEADROOM = 0.8  # work grows a little faster than its size


class Budget(NamedTuple):
    """`began` and the deadlines are values of `time.monotonic`."""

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
        """The audit spends most of its time compiling kernels, which later steps reuse."""
        return self.began + 0.5 * self.seconds

    def allows_full_audit(self, problems: int) -> bool:
        """Whether there is time to find the tuned instance of each problem."""
        return self.audit_end - self.began >= _FULL_AUDIT_SECONDS * problems

    @property
    def prior_end(self) -> float:
        """After the audit's end: an idle card costs less than a weak starting model would."""
        return self.began + 0.6 * self.seconds

    @property
    def measuring_end(self) -> float:
        """Training on what was measured takes the rest."""
        return self.began + self.seconds - min(_PROMOTING_SECONDS + 0.08 * self.seconds, 120)


def largest_by(deadline: float, work: Callable[[int], Result], least: int, most: int) -> Result:
    """Runs `work` at growing sizes, up to `most`, and returns its last result.

    It starts below eight times `least`, and stops when a larger size would miss the deadline.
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
