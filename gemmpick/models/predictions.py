"""A model's answers for many problems, without a matrix of every problem by every instance."""

from collections.abc import Iterator

import numpy as np

from gemmpick.models.regressor import Regressor
from gemmpick.models.timings import Timings
from gemmpick.selector.model import Shortlist
from gemmpick.selector.predictor import Scored

_PAIRS_AT_ONCE = 4_000_000


def predicted_log_us(
    regressor: Regressor, timings: Timings, shortlist: Shortlist | None = None
) -> np.ndarray:
    """For each row. Infinite where the pair is not legal."""
    found = np.full(len(timings.time_us), np.inf)
    for start, stop, scored in _in_parts(regressor, timings, shortlist):
        rows = slice(*np.searchsorted(timings.problem_at, [start, stop]))
        found[rows] = scored.log_us[timings.problem_at[rows] - start, timings.instance_at[rows]]
    return found


def first_picks(regressor: Regressor, timings: Timings) -> np.ndarray:
    """The column of the model's pick for each problem."""
    return np.concatenate([each.costs.argmin(axis=1) for *_, each in _in_parts(regressor, timings)])


def _in_parts(
    regressor: Regressor, timings: Timings, shortlist: Shortlist | None = None
) -> Iterator[tuple[int, int, Scored]]:
    step = -(-_PAIRS_AT_ONCE // len(timings.instances))
    for start in range(0, len(timings.problems), step):
        part = slice(start, start + step)
        scored = regressor.predicted(timings.problems[part], shortlist, timings.baselines[part])
        yield start, part.stop, scored
