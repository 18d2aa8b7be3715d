"""XGBoost, which learns what the cost model's estimate misses, and its trees as plain arrays."""

import json
from collections.abc import Callable, Sequence
from urllib.parse import quote

import numpy as np
import xgboost

from gemmpick.models.rows import Rows
from gemmpick.models.settings import Settings
from gemmpick.selector.model import Forest
from gemmpick.selector.predictor import grouped

NO_TREES = Forest(np.zeros(1, "<i4"), np.zeros(1, "<u2"), np.zeros(1, "<f4"), np.zeros(1, "<u2"))

_CONTENDERS, _NEAR = 24, 0.16  # an instance that is neither likely nor near the best is skipped
_LEAST_WEIGHT = 0.03
_OUTLIER = 0.15  # errors past this count linearly
# Multiples of this add up exactly, so the model does not depend on how threads share the sums.
_GRID = 2.0**-16


def contenders(rows: Rows) -> Rows:
    return rows.where((rows.place < _CONTENDERS) | (rows.regret < _NEAR) | rows.is_vendor)


def boosted(
    rows: Rows, names: Sequence[str], start: np.ndarray, settings: Settings, **overrides: float
) -> xgboost.Booster:
    """Trees that predict what the logarithm of each time has over `start`."""
    parameters = {
        "max_depth": settings.depth,
        "eta": settings.learning_rate,
        "min_child_weight": min(2, len(start) / 5000),
        "colsample_bynode": 0.3,
        "max_bin": 128,
        "base_score": 0,
        "seed": settings.seed,
    }
    # Quoted, because XGBoost refuses some characters in a feature's name.
    matrix = xgboost.DMatrix(rows.inputs.T, feature_names=list(map(quote, names)))
    gradients = _objective(rows, settings)
    return xgboost.train(
        parameters | overrides,
        matrix,
        settings.rounds,
        obj=lambda predicted, _: gradients(predicted + start),
    )


def with_trees(forest: Forest, booster: xgboost.Booster) -> Forest:
    parts, count = [forest], len(forest.left)
    for tree in json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"][
        "trees"
    ]:
        left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
        ahead = np.where(left < 0, 0, left - np.arange(len(left)))
        assert (right == left + (left >= 0)).all() and ahead.max() < 2**16
        columns = [count], tree["split_indices"], tree["split_conditions"], ahead
        parts.append(Forest._make(map(np.array, columns, (each.dtype for each in forest))))
        count += len(left)
    return Forest._make(map(np.concatenate, zip(*parts, strict=True)))


def _objective(rows: Rows, settings: Settings) -> Callable[[np.ndarray], tuple[np.ndarray, ...]]:
    """A loss for picking: what counts is the order, within a problem, of those near the top."""
    starts, group = grouped(rows.problem_at)

    def gradients(predicted: np.ndarray) -> tuple[np.ndarray, ...]:
        # A slow instance matters as soon as the model takes it for a fast one.
        regret = predicted - np.minimum.reduceat(predicted, starts)[group]
        distance = np.minimum(rows.regret, regret) / settings.near_best
        weight = rows.weights * (_LEAST_WEIGHT + 1 / (1 + distance**2))
        error = predicted - rows.log_us
        common = np.add.reduceat(weight * error, starts) / np.add.reduceat(weight, starts)
        error -= settings.centring * common[group]
        slope = weight * error / np.sqrt(1 + (error / _OUTLIER) ** 2)
        return np.rint(slope / _GRID) * _GRID, np.rint(weight / _GRID) * _GRID

    return gradients
