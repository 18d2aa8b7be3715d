"""XGBoost, which learns what the cost model's estimate misses, and its trees as plain arrays."""

import json
import os
from collections.abc import Callable, Sequence
from itertools import count, zip_longest
from urllib.parse import quote

import numpy as np
import xgboost

from gemmpick.models.curve import LearningCurve
from gemmpick.models.rows import TrainingRows
from gemmpick.models.settings import TrainingSettings
from gemmpick.selector.model import Forest
from gemmpick.selector.predictor import grouped

# Its one node, a leaf of value 0, fills the shorter row of trees in every forest.
NO_TREES = Forest(np.zeros((2, 1), "<i4"), *(np.zeros(1, code) for code in ("<u2", "<f4", "<u2")))

OTHERS, VENDORS = 0, 1  # the rows of trees

_CONTENDERS, _NEAR = 24, 0.16  # an instance that is neither likely nor near the best is skipped
_MOST_THREADS = 4  # `tune` needs the other cores for compiling and timing
_LEAST_WEIGHT = 0.03
_OUTLIER = 0.15  # errors past this count linearly
# Multiples of this add up exactly, so the model does not depend on how threads share the sums.
_GRID = 2.0**-16


def fit_forest(
    rows: TrainingRows, names: Sequence[str], settings: TrainingSettings, curve: LearningCurve
) -> tuple[Forest, xgboost.Booster]:
    """With the trees that were added last, as XGBoost has them. `curve` ends up as theirs.

    The vendor gets trees of its own. Its times jump where its heuristic changes kernel, and among
    the rows of all instances too few splits would go to that.
    """
    is_listed = rows.is_pooled | (rows.place < _CONTENDERS)
    likely = (is_listed | (rows.regret < _NEAR)) & ~rows.is_vendor
    # With a row or two to a problem, there is no order to learn and no row to prefer.
    alone = settings._replace(depth=max(1, settings.depth - 1), centring=0, near_best=np.inf)
    forest = NO_TREES
    for row, keep, own in ((VENDORS, rows.is_vendor, alone), (OTHERS, likely, settings)):
        if keep.any():
            part = rows.where(keep)
            booster = boosted(part, names, part.log_estimate, own, curve)
            forest = with_trees(forest, booster, [row])
    return forest, booster


def boosted(
    rows: TrainingRows,
    names: Sequence[str],
    start: np.ndarray,
    settings: TrainingSettings,
    curve: LearningCurve | None = None,
    **overrides: float,
) -> xgboost.Booster:
    """Trees that predict what the logarithm of each time has over `start`."""
    parameters = {
        "max_depth": settings.depth,
        "eta": settings.learning_rate,
        "min_child_weight": min(2, len(start) / 500),
        "colsample_bynode": 0.3,
        "max_bin": 128,
        "base_score": 0,
        "seed": settings.seed,
        "nthread": min(_MOST_THREADS, os.cpu_count() or 1),
    }
    # Quoted, because XGBoost refuses some characters in a feature's name.
    matrix = xgboost.DMatrix(rows.inputs.T, feature_names=list(map(quote, names)))
    gradients, rounds = _objective(rows, settings), count(1)

    def objective(added: np.ndarray, _: xgboost.DMatrix) -> tuple[np.ndarray, ...]:
        predicted = added + start
        if curve:
            curve.add(next(rounds), float(np.abs(predicted - rows.log_us).mean()))
        return gradients(predicted)

    return xgboost.train(parameters | overrides, matrix, settings.rounds, obj=objective)


def with_trees(forest: Forest, booster: xgboost.Booster, rows: Sequence[int]) -> Forest:
    """Adds the trees to these rows of `roots`."""
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    roots = [row[row > 0].tolist() for row in forest.roots]
    parts, nodes = [list(forest[1:])], len(forest.left)
    for tree in trees:
        left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
        ahead = np.where(left < 0, 0, left - np.arange(len(left)))
        assert (right == left + (left >= 0)).all() and ahead.max() < 2**16
        columns = tree["split_indices"], tree["split_conditions"], ahead
        parts.append(list(map(np.array, columns, (each.dtype for each in forest[1:]))))
        for row in rows:
            roots[row].append(nodes)
        nodes += len(left)
    padded = np.array(list(zip_longest(*roots, fillvalue=0)), "<i4").T
    return Forest(padded, *map(np.concatenate, zip(*parts, strict=True)))


def _objective(
    rows: TrainingRows, settings: TrainingSettings
) -> Callable[[np.ndarray], tuple[np.ndarray, ...]]:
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
