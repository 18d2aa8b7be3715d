"""Training the model's small perceptron, which interpolates smoothly where trees take steps.

scikit-learn's has no robust loss and no decaying step for Adam, and training may not need torch.
"""

import math
from itertools import pairwise

import numpy as np
from scipy.sparse import csc_array
from threadpoolctl import threadpool_limits

from gemmpick.models.curve import LearningCurve
from gemmpick.models.rows import TrainingRows
from gemmpick.models.settings import TrainingSettings
from gemmpick.selector.model import Network
from gemmpick.selector.predictor import forward, grouped, logarithms, standardised

_WIDTHS = (128, 96, 48, 1)
_PROBLEMS, _INSTANCES = 64, 6  # of a step: the loss compares a problem's instances
FRESH_RATE, RETRAINING_RATE = 3e-3, 1.5e-3  # at their peak
_WARM_SHARE, _DECAY = 0.2, 0.2
_OUTLIER = 0.03  # errors past this count linearly
_LEAST_CHANCE, _NEAR_BEST, _VENDOR_DRAWS = 0.03, 0.25, 3.0
_BY_ROWS = 0.25  # a problem is drawn by this power of its rows, so that few rows still count
_SHARE, _TRUSTED_STEPS = 0.6, 6000  # with fewer steps, its weight beside the trees shrinks


def untrained(rows: TrainingRows, inputs: int, groups: int, steps: int, seed: int) -> Network:
    """It is given the first `inputs` of the rows', and is to be trained for `steps`."""
    random = np.random.default_rng(seed)
    logs = logarithms(rows.inputs[:inputs])
    centre, spread = logs.mean(axis=0, dtype=float), logs.std(axis=0, dtype=float) + 0.01
    shapes = pairwise((inputs, *_WIDTHS))
    weights = [random.uniform(-1, 1, shape).astype("f") / shape[0] ** 0.5 for shape in shapes]
    biases = [np.zeros((1, width), "f") for width in _WIDTHS]
    biases[0] = np.zeros((groups, _WIDTHS[0]), "f")
    share = _SHARE * min(1, steps / _TRUSTED_STEPS) ** 2
    return Network(centre.astype("f"), spread.astype("f"), weights, biases, share)


def trained(
    start: Network,
    rows: TrainingRows,
    steps: int,
    settings: TrainingSettings,
    peak_rate: float = RETRAINING_RATE,
    curve: LearningCurve | None = None,
) -> Network:
    """A copy, trained further on `rows`. The default rate is for fine-tuning."""
    values = np.concatenate([each.ravel() for each in start.weights + start.biases])
    slopes, mean, square = np.zeros((3, len(values)), "f")
    network, gradient = _viewing(values, start), _viewing(slopes, start)
    inputs = standardised(start, rows.inputs[: len(start.centre)])
    labels = (rows.log_us - rows.log_floor).astype("f")
    random = np.random.default_rng(settings.seed)
    with threadpool_limits(1, "blas"):  # so that the sums do not depend on the machine's cores
        for step, drawn in enumerate(_draws(rows, steps, random), 1):
            # The same noise for a problem's instances keeps the network from memorising problems.
            noise = settings.noise * random.standard_normal((_PROBLEMS, 1, inputs.shape[1]), "f")
            at = rows.group_at[drawn.ravel()]
            layers = forward(network, (inputs[drawn] + noise).reshape(drawn.size, -1), at)
            errors = layers.pop().reshape(drawn.shape) - labels[drawn]
            if curve:
                curve.add(step, float(np.abs(errors).sum()) / errors.size)
            slope = _loss_slope(errors, settings)
            _backward(network, layers, at, slope.reshape(-1, 1), gradient)
            _adam(values, slopes, mean, square, step, _rate(step / steps, peak_rate))
    return network


def _viewing(flat: np.ndarray, like: Network) -> Network:
    """With its arrays laid end to end in `flat`, so that one update covers them all."""
    arrays = like.weights + like.biases
    parts = np.split(flat, np.cumsum([each.size for each in arrays[:-1]]))
    views = [part.reshape(each.shape) for part, each in zip(parts, arrays, strict=True)]
    return like._replace(weights=views[: len(like.weights)], biases=views[len(like.weights) :])


def _draws(rows: TrainingRows, steps: int, random: np.random.Generator) -> np.ndarray:
    """Rows by step, problem and instance. Those near the best are drawn most."""
    chances = rows.weights * (_LEAST_CHANCE + 1 / (1 + (rows.regret / _NEAR_BEST) ** 2))
    chances *= np.where(rows.is_vendor, _VENDOR_DRAWS, 1)
    starts, _ = grouped(rows.problem_at)
    ends, totals = np.cumsum(chances), np.add.reduceat(chances, starts)
    weights = np.minimum.reduceat(rows.weights, starts)
    odds = weights * (totals / weights) ** _BY_ROWS
    problems = random.choice(len(starts), (steps, _PROBLEMS, 1), p=odds / odds.sum())
    # One from each equal part of the problem's chances, so that few are drawn twice.
    parts = (np.arange(_INSTANCES) + random.random((steps, _PROBLEMS, _INSTANCES))) / _INSTANCES
    found = np.searchsorted(ends, (ends - chances)[starts][problems] + totals[problems] * parts)
    return np.minimum(found, len(chances) - 1)


def _loss_slope(errors: np.ndarray, settings: TrainingSettings) -> np.ndarray:
    """Of a Huber loss, in part on each error less the middle one of its problem."""
    middle = np.sort(errors, axis=1)[:, _INSTANCES // 2 - 1 : _INSTANCES // 2 + 1].mean(axis=1)
    alone, apart = np.clip([errors, errors - middle[:, None]], -_OUTLIER, _OUTLIER)
    apart -= apart.mean(axis=1, keepdims=True)
    return (alone + settings.network_centring * (apart - alone)) / errors.size


def _backward(
    network: Network, layers: list[np.ndarray], at: np.ndarray, slope: np.ndarray, into: Network
) -> None:
    ones = np.ones(len(slope), "f")
    for depth in range(len(layers) - 1, 0, -1):
        np.matmul(layers[depth].T, slope, out=into.weights[depth])
        into.biases[depth][:] = ones @ slope
        slope = np.dot(slope, network.weights[depth].T)
        slope *= layers[depth] > 0
    np.matmul(layers[0].T, slope, out=into.weights[0])
    by_group = csc_array((ones, at, np.arange(len(at) + 1)), (len(into.biases[0]), len(at)))
    into.biases[0][:] = by_group @ slope


def _rate(progress: float, peak: float) -> float:
    if progress < _WARM_SHARE:
        return peak * progress / _WARM_SHARE
    return peak * math.cos((progress - _WARM_SHARE) / (1 - _WARM_SHARE) * math.pi / 2) ** 2


def _adam(
    value: np.ndarray,
    slope: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    step: int,
    rate: float,
) -> None:
    # The tiny terms keep an idle group's moments from decaying into slow denormal numbers.
    mean += 0.1 * (slope - mean + 1e-20)
    square += 0.001 * (slope * slope - square + 1e-20)
    value *= 1 - rate * _DECAY
    value -= rate * math.sqrt(1 - 0.999**step) / (1 - 0.9**step) * mean / (np.sqrt(square) + 1e-8)
