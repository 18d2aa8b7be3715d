"""Other ways to pick, learnt from the same training problems as the selector."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from gemmpick.models.predictions import predicted_log_us
from gemmpick.models.regressor import Regressor
from gemmpick.models.scoring import Scores
from gemmpick.models.timings import Timings, legal_pairs

_SHORTLIST = 64  # instances of a problem that the full model predicts


def score_baselines(training: Timings, test: Timings, regressor: Regressor) -> dict[str, Scores]:
    """Where a baseline's choice was not timed it moves down its own ranking, as a selector does."""
    overall = mean_efficiency(training)[test.instance_at]
    nearest = NearestNeighbors(n_neighbors=1, algorithm="kd_tree").fit(_coordinates(training))
    neighbours = nearest.kneighbors(_coordinates(test), return_distance=False)[:, 0]
    rows = training.timed_row_of(neighbours[test.problem_at], test.instance_at)
    locally = np.where(rows >= 0, 1 + training.efficiency[rows], overall)
    predicted = predicted_log_us(
        regressor, test, regressor.model.shortlist._replace(own=_SHORTLIST)
    )
    return _scored(test, best_single=-overall, nearest_neighbour=-locally, xgboost=predicted)


def hindsight_baselines(test: Timings) -> dict[str, Scores]:
    """With no training problems at hand, the single instance is chosen on those it is scored on."""
    return _scored(test, hindsight=-mean_efficiency(test)[test.instance_at])


def mean_efficiency(timings: Timings) -> np.ndarray:
    """For each instance. It counts as 0 on a problem where it has no time."""
    weighted = timings.efficiency * timings.weights[timings.problem_at]
    sums = np.bincount(timings.instance_at, weighted, len(timings.instances))
    return sums / len(timings.problems)


def _scored(test: Timings, **costs: np.ndarray) -> dict[str, Scores]:
    """Scores each way to pick, and before them the vendor, if it was timed."""
    if test.vendor is not None:
        costs = {"vendor": np.where(test.instance_at == test.vendor, 0, np.inf)} | costs
    legal = legal_pairs(test.problems, test.instances)[test.problem_at, test.instance_at]
    scored = {name: Scores.of(test, np.where(legal, cost, np.inf)) for name, cost in costs.items()}
    return {name: scores for name, scores in scored.items() if len(scores)}


def _coordinates(timings: Timings) -> np.ndarray:
    return np.array([problem.coordinates for problem in timings.problems], float)
