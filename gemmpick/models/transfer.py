"""Carrying a model over to another card: more trees, and more training of its network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gemmpick.models.features import Columns
from gemmpick.models.regressor import Regressor, Rows
from gemmpick.models.settings import Settings
from gemmpick.models.timings import Timings
from gemmpick.problem import Instance

# Few timings get a small correction.
_ROWS_PER_ROUND, _FEWEST_ROUNDS, _MOST_ROUNDS = 60, 100, 300
_ROWS_PER_STEP = 10
_MOST_STEPS = Settings().network_steps  # of the network
_DOUBTED_ROWS = 5  # an instance's shift is halved when it rests on so many


@dataclass(frozen=True)
class Adapted(Regressor):
    """Its own booster holds the correction to the prior's."""

    prior: Regressor
    shifts: np.ndarray  # for each instance, what the prior's cost model misses on this card
    shortlist: ClassVar[int] = 12  # longer, as its cost model comes from another card

    @classmethod
    def of(
        cls, prior: Regressor, timings: Timings, seed: int = 0, most_steps: int = _MOST_STEPS
    ) -> "Adapted":
        """`timings` has the prior's columns, and is of the prior's `gpu`."""
        rows = Rows.of(timings, prior.gpu)
        count, network = len(rows.labels), prior.network
        if network and (steps := min(count // _ROWS_PER_STEP, most_steps, _MOST_STEPS)):
            network = network.retrained(rows.examples(), steps, seed)
        rows.pairs.update(prior.costs.columns(rows.pairs, rows.instance_at, prior.gpu))
        rows.pairs["prior"] = expected = prior.by_trees(rows.pairs)
        rounds = int(np.clip(count // _ROWS_PER_ROUND, _FEWEST_ROUNDS, _MOST_ROUNDS))
        settings = Settings(seed, rounds, depth=5, learning_rate=0.05)
        booster = rows.boosted(settings, expected, min_child_weight=5, reg_lambda=20)
        shifts = _shifts(rows, len(timings.instances))
        return cls(booster, timings.instances, prior.gpu, prior.costs, network, prior, shifts)

    def rough(self, pairs: Columns, instance_at: np.ndarray) -> np.ndarray:
        return super().rough(pairs, instance_at) + self.shifts[instance_at]

    def by_trees(self, pairs: Columns) -> np.ndarray:
        expected = self.prior.by_trees(pairs)
        return expected + super().by_trees(pairs | {"prior": expected})


def _shifts(rows: Rows, instances: int) -> np.ndarray:
    """Without them, an instance that is fast only on this card would miss every shortlist."""
    errors = rows.labels - rows.pairs["estimate"]
    known = np.isfinite(errors)
    errors, at = errors[known], rows.instance_at[known]
    common = np.median(errors) if len(errors) else 0
    counts = np.bincount(at, minlength=instances) + _DOUBTED_ROWS
    return common + np.bincount(at, errors - common, instances) / counts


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


def some(timings: Timings, count: int, seed: int = 0) -> Timings:
    """At most `count` of the problems, at random."""
    return timings.where(np.random.default_rng(seed).permutation(len(timings.problems)) < count)
