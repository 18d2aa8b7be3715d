"""XGBoost, which predicts log(time / roofline) for a problem and an instance.

A fitted cost model's estimate is among its features. Its prediction is averaged with that of a
small network, which interpolates smoothly where trees take steps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import xgboost

from gemmpick.models.costs import CostModel
from gemmpick.models.features import CATEGORIES, Columns, PairFeatures, floor_us
from gemmpick.models.network import Examples, Network
from gemmpick.models.settings import Settings
from gemmpick.models.timings import Timings, is_vendor, legal_pairs
from gemmpick.problem import Gpu, Instance, Problem

_CHUNK = 30_000  # pairs whose features are made at once
_LEAST_WEIGHT = 0.03
_VENDOR_WEIGHT = 2.0  # every pick is compared with the vendor, which has one row to a problem
_VENDOR_DRAWS = 3.0  # and the network draws its rows this much more often again
_ROWS_PER_STEP = 15
_OFF_THE_LIST = 0.08
_OUTLIER = 0.15  # errors past this count linearly
# Multiples of this add up exactly, so the model does not depend on how threads share the sums.
_GRID = 2.0**-16


class Rows(NamedTuple):
    """The timed pairs, to learn from."""

    pairs: Columns
    problem_at: np.ndarray
    instance_at: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    closeness: np.ndarray  # the problem's best time over this one

    @classmethod
    def of(cls, timings: Timings, gpu: Gpu) -> Rows:
        problem_at, instance_at = np.nonzero(timings.timed)
        labels = np.log(
            timings.time_us[timings.timed] / floor_us(timings.problems, gpu)[problem_at]
        )
        weights = timings.emphasis[problem_at]
        weights[is_vendor(timings.instances)[instance_at]] *= _VENDOR_WEIGHT
        features = PairFeatures(timings.problems, timings.instances, gpu)
        pairs = _gathered(features, problem_at, instance_at)
        closeness = timings.efficiency[timings.timed]
        return cls(pairs, problem_at, instance_at, labels, weights, closeness)

    def examples(self) -> Examples:
        chances = self.weights * (_LEAST_WEIGHT + 1 / (1 + (np.log(self.closeness) / 0.25) ** 2))
        chances *= np.where(self.pairs["vendor"], _VENDOR_DRAWS, 1)
        return Examples(self.pairs, self.instance_at, self.labels, chances)

    def boosted(
        self, settings: Settings, start: np.ndarray | float = 0, **overrides: float
    ) -> xgboost.Booster:
        """Trees that predict what the labels have over `start`."""
        parameters = {
            "max_depth": settings.depth,
            "eta": settings.learning_rate,
            "min_child_weight": min(2, len(self.labels) / 5000),
            "colsample_bynode": 0.3,
            "max_bin": 128,
            "base_score": float(np.median(self.labels - start)),
            "seed": settings.seed,
        }
        gradients = _objective(self.labels, self.weights, self.problem_at, settings)
        return xgboost.train(
            parameters | overrides,
            _training_matrix(self.pairs),
            settings.rounds,
            obj=lambda predicted, _: gradients(predicted + start),
        )


@dataclass(frozen=True)
class Regressor:
    booster: xgboost.Booster
    instances: list[Instance]
    gpu: Gpu
    costs: CostModel
    network: Network | None
    shortlist: ClassVar[int] = 6  # so many of the cost model's best nearly always hold the pick

    @classmethod
    def fit(cls, timings: Timings, gpu: Gpu, settings: Settings) -> Regressor:
        rows = Rows.of(timings, gpu)
        costs, network = CostModel.fit(rows.pairs, rows.instance_at, timings, gpu), None
        if not settings.cost_model:
            costs.rates.fill(np.nan)
        if steps := min(settings.network_steps, len(rows.labels) // _ROWS_PER_STEP):
            network = Network.fit(rows.examples(), len(timings.instances), steps, settings.seed)
        rows.pairs.update(costs.columns(rows.pairs, rows.instance_at, gpu))
        return cls(rows.boosted(settings), timings.instances, gpu, costs, network)

    def log_times(
        self, problems: Sequence[Problem], columns: Sequence[int], shortlist: int | None = None
    ) -> np.ndarray:
        """Predicted log microseconds of the instances at `columns`; infinite where not legal.

        With `shortlist`, the cost model alone answers for all but so many of each problem's best.
        """
        instances = [self.instances[column] for column in columns]
        legal = legal_pairs(problems, instances)
        features = PairFeatures(problems, self.instances, self.gpu)
        predicted = np.full(legal.shape, np.inf, np.float32)
        wanted = legal
        if shortlist and shortlist < len(columns):
            for problem_at, at in _chunks(*np.nonzero(legal)):
                instance_at = np.take(columns, at)
                pairs = features.columns(problem_at, instance_at)
                predicted[problem_at, at] = self.rough(pairs, instance_at)
            cut = np.partition(predicted, shortlist, axis=1)[:, shortlist, None]
            wanted = legal & ((predicted < cut) | np.isnan(predicted) | is_vendor(instances))
        for problem_at, at in _chunks(*np.nonzero(wanted)):
            instance_at = np.take(columns, at)
            pairs = features.columns(problem_at, instance_at)
            guess = self.by_trees(pairs | self.costs.columns(pairs, instance_at, self.gpu))
            if self.network:
                guess += self.network.share * (self.network.predict(pairs, instance_at) - guess)
            predicted[problem_at, at] = guess
        # A rough estimate must not beat a careful one.
        best = np.where(wanted, predicted, np.inf).min(axis=1, keepdims=True)
        predicted = np.where(wanted, predicted, np.maximum(predicted, best + _OFF_THE_LIST))
        return predicted + np.log(features.floor_us)[:, None]

    def rough(self, pairs: Columns, instance_at: np.ndarray) -> np.ndarray:
        return self.costs.estimate(pairs, instance_at, self.gpu)

    def by_trees(self, pairs: Columns) -> np.ndarray:
        """`pairs` includes the cost model's columns."""
        return self.booster.inplace_predict(_matrix(pairs, self.booster.feature_names or ()))


def _chunks(problem_at: np.ndarray, instance_at: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    for start in range(0, len(problem_at), _CHUNK):
        yield problem_at[start : start + _CHUNK], instance_at[start : start + _CHUNK]


def _matrix(columns: Columns, names: Sequence[str]) -> np.ndarray:
    values = np.array([columns[name] for name in names]).T
    return np.clip(values, -1e38, 1e38).astype(np.float32, order="C")


def _gathered(features: PairFeatures, problem_at: np.ndarray, instance_at: np.ndarray) -> Columns:
    parts = [features.columns(*at) for at in _chunks(problem_at, instance_at)]
    return {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}


def _training_matrix(pairs: Columns) -> xgboost.DMatrix:
    every = np.array(list(pairs))
    values = _matrix(pairs, list(pairs))
    missing = np.isnan(values)
    varies = np.fmin.reduce(values) < np.fmax.reduce(values)
    telling = varies | (missing.any(axis=0) & ~missing.all(axis=0))
    telling[0] = True  # XGBoost needs one
    names = every[telling].tolist()
    return xgboost.DMatrix(
        values[:, telling],
        feature_names=names,
        feature_types=["c" if name in CATEGORIES else "q" for name in names],
        enable_categorical=True,
    )


def _objective(
    labels: np.ndarray, weights: np.ndarray, problem_at: np.ndarray, settings: Settings
) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """A loss for picking: what counts is the order, within a problem, of those near the top."""
    _, starts, group = np.unique(problem_at, return_index=True, return_inverse=True)

    def regret(values: np.ndarray) -> np.ndarray:
        return values - np.minimum.reduceat(values, starts)[group]

    true_regret = regret(labels)

    def gradients(predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # A slow instance matters as soon as the model takes it for a fast one.
        distance = np.minimum(true_regret, regret(predicted)) / settings.near_best
        weight = weights * (_LEAST_WEIGHT + 1 / (1 + distance**2))
        error = predicted - labels
        common = np.add.reduceat(weight * error, starts) / np.add.reduceat(weight, starts)
        error -= settings.centring * common[group]
        slope = weight * error / np.sqrt(1 + (error / _OUTLIER) ** 2)
        return np.rint(slope / _GRID) * _GRID, np.rint(weight / _GRID) * _GRID

    return gradients
