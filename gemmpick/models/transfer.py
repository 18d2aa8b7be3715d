"""Carrying a model over to another card: its predictions, plus a correction learnt there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gemmpick.models.features import floor_us
from gemmpick.models.regressor import Regressor
from gemmpick.models.settings import Settings
from gemmpick.models.timings import Timings
from gemmpick.problem import Instance, Problem

# A correction says nothing of which instance is near the best, so all rows weigh the same.
_CORRECTION = Settings(
    depth=5, learning_rate=0.05, near_best=1e3, cost_model=False, network_steps=0
)
_ROWS_PER_ROUND, _FEWEST_ROUNDS, _MOST_ROUNDS = 60, 100, 300  # few timings get a small correction


@dataclass(frozen=True)
class Adapted(Regressor):
    """Its own booster holds the correction."""

    prior: Regressor

    @classmethod
    def of(cls, prior: Regressor, timings: Timings, seed: int = 0) -> "Adapted":
        """`timings` has the prior's columns, and is of the prior's `gpu`."""
        expected = prior.log_times(timings.problems, range(len(prior.instances)))
        surprise = timings.time_us / np.exp(np.where(np.isfinite(expected), expected, 0))
        surprise[np.isinf(expected)] = np.inf
        as_times = surprise * floor_us(timings.problems, prior.gpu)[:, None]
        rounds = np.clip(timings.timed.sum() // _ROWS_PER_ROUND, _FEWEST_ROUNDS, _MOST_ROUNDS)
        settings = _CORRECTION._replace(seed=seed, rounds=int(rounds))
        fitted = Regressor.fit(replace(timings, time_us=as_times), prior.gpu, settings)
        return cls(fitted.booster, timings.instances, prior.gpu, None, None, prior)

    def corrections(self, problems: Sequence[Problem], columns: Sequence[int]) -> np.ndarray:
        return super().log_times(problems, columns) - np.log(floor_us(problems, self.gpu))[:, None]

    def log_times(
        self, problems: Sequence[Problem], columns: Sequence[int], shortlist: int | None = None
    ) -> np.ndarray:
        expected = self.prior.log_times(problems, columns, shortlist)
        return expected + self.corrections(problems, columns)


def on_columns(timings: Timings, space: Sequence[Instance]) -> Timings:
    """With a column for each of `space`. One that `timings` lacks is legal nowhere."""
    column_of = {instance.name: column for column, instance in enumerate(timings.instances)}
    columns = [column_of.get(instance.name, -1) for instance in space]

    def moved(matrix: np.ndarray, missing: float) -> np.ndarray:
        return np.pad(matrix, ((0, 0), (0, 1)), constant_values=missing)[:, columns]

    def narrowed(instance: Instance, column: int) -> Instance:
        kinds = timings.instances[column].legality.kinds if column >= 0 else ()
        return instance._replace(legality=instance.legality._replace(kinds=kinds))

    return Timings(
        timings.problems,
        list(map(narrowed, space, columns)),
        timings.counts,
        moved(timings.time_us, np.inf),
        moved(timings.score_us, np.inf),
        moved(timings.failed, False),
    )


def usable(timings: Timings) -> Timings:
    """The problems on which something was timed."""
    return timings.where(timings.timed.sum(axis=1) > 0)


def some(timings: Timings, count: int, seed: int = 0) -> Timings:
    """At most `count` of the problems, at random."""
    return timings.where(np.random.default_rng(seed).permutation(len(timings.problems)) < count)
