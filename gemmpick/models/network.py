"""A small perceptron over the logarithms of the features, with a learnt offset for each instance.

scikit-learn's has no robust loss and no decaying step for Adam, and training may not need torch.
"""

from __future__ import annotations

import math
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array
from threadpoolctl import threadpool_limits

from gemmpick.models.features import CATEGORIES, Columns

_WIDTHS = (128, 96, 48, 1)
_BATCH = 384
_PEAK_RATE, _WARM_SHARE, _DECAY = 6e-3, 0.2, 0.05
_RETRAINING_RATE = 2e-3
_OUTLIER = 0.03  # errors past this count linearly
_TRUSTED_STEPS = 6000  # with fewer, its say shrinks
_BLOCK = 4096  # rows that stay in the CPU's cache through all layers


class Examples(NamedTuple):
    pairs: Columns
    instance_at: np.ndarray
    labels: np.ndarray
    chances: np.ndarray  # in proportion to which rows are drawn


@dataclass(frozen=True)
class Network:
    names: list[str]
    centre: np.ndarray
    spread: np.ndarray
    weights: list[np.ndarray]
    biases: list[np.ndarray]  # the first has a row for each instance
    steps: int  # of training so far

    @classmethod
    def fit(cls, examples: Examples, instances: int, steps: int, seed: int) -> Network:
        random = np.random.default_rng(seed)
        names = [name for name in examples.pairs if name not in CATEGORIES]
        inputs = _logarithms(examples.pairs, names)
        centre, spread = inputs.mean(axis=0, dtype=float), inputs.std(axis=0, dtype=float) + 0.01
        shapes = list(pairwise((len(names), *_WIDTHS)))
        weights = [random.uniform(-1, 1, shape).astype("f") / shape[0] ** 0.5 for shape in shapes]
        biases = [np.zeros((1, width), "f") for width in _WIDTHS]
        biases[0] = np.zeros((instances, _WIDTHS[0]), "f")
        network = cls(names, centre.astype("f"), spread.astype("f"), weights, biases, steps)
        network._learn(inputs, examples, _draws(examples, steps, random), _PEAK_RATE)
        return network

    def retrained(self, examples: Examples, steps: int, seed: int) -> Network:
        """A copy that has gone on to learn `examples`, gently enough to keep what it knew."""
        network = replace(deepcopy(self), steps=self.steps + steps)
        draws = _draws(examples, steps, np.random.default_rng(seed))
        network._learn(_logarithms(examples.pairs, self.names), examples, draws, _RETRAINING_RATE)
        return network

    @property
    def share(self) -> float:
        """Its weight beside XGBoost."""
        return 0.55 * min(1, self.steps / _TRUSTED_STEPS) ** 2

    def predict(self, pairs: Columns, instance_at: np.ndarray) -> np.ndarray:
        inputs = self._scaled(_logarithms(pairs, self.names))
        blocks = (slice(start, start + _BLOCK) for start in range(0, len(inputs), _BLOCK))
        with threadpool_limits(1, "blas"):
            return np.concatenate([self._forward(inputs[at], instance_at[at])[0] for at in blocks])

    def _learn(
        self, inputs: np.ndarray, examples: Examples, draws: np.ndarray, peak_rate: float
    ) -> None:
        inputs, labels = self._scaled(inputs), examples.labels.astype("f")
        values = self.weights + self.biases
        moments = [(np.zeros_like(each), np.zeros_like(each)) for each in values]
        with threadpool_limits(1, "blas"):  # so that the sums do not depend on the machine's cores
            for step, rows in enumerate(draws, 1):
                slopes = self._slopes(inputs[rows], examples.instance_at[rows], labels[rows])
                for value, slope, moment in zip(values, slopes, moments, strict=True):
                    _adam(value, slope, moment, step, _rate(step / len(draws), peak_rate))

    def _scaled(self, inputs: np.ndarray) -> np.ndarray:
        inputs -= self.centre
        inputs /= self.spread
        return np.clip(inputs, -8, 8, out=inputs)

    def _forward(
        self, inputs: np.ndarray, instance_at: np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
        """The prediction, each layer's input, and each hidden layer's SiLU gate."""
        layers, gates = [inputs], []
        sums = inputs @ self.weights[0] + self.biases[0][instance_at]
        for weight, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            gates.append(0.5 + 0.5 * np.tanh(0.5 * sums))
            layers.append(sums * gates[-1])
            sums = layers[-1] @ weight + bias
        return sums[:, 0], layers, gates

    def _slopes(
        self, inputs: np.ndarray, instance_at: np.ndarray, labels: np.ndarray
    ) -> list[np.ndarray]:
        """Of the Huber loss, for the weights and then the biases."""
        predicted, layers, gates = self._forward(inputs, instance_at)
        slope = np.clip(predicted - labels, -_OUTLIER, _OUTLIER)[:, None] / len(labels)
        weights: list[np.ndarray] = []
        biases: list[np.ndarray] = []
        for weight, layer, gate in reversed(
            list(zip(self.weights[1:], layers[1:], gates, strict=True))
        ):
            weights.insert(0, layer.T @ slope)
            biases.insert(0, slope.sum(axis=0, keepdims=True))
            slope = slope @ weight.T * (gate + layer * (1 - gate))
        rows = csc_array(
            (np.ones(len(labels), "f"), instance_at, np.arange(len(labels) + 1)),
            (len(self.biases[0]), len(labels)),
        )
        return [inputs.T @ slope, *weights, rows @ slope, *biases]


def _draws(examples: Examples, steps: int, random: np.random.Generator) -> np.ndarray:
    """The rows of each step."""
    chances = examples.chances / examples.chances.sum()
    return random.choice(len(chances), (steps, _BATCH), p=chances)


def _logarithms(pairs: Columns, names: list[str]) -> np.ndarray:
    """A missing value counts as zero, which the offset keeps finite."""
    values = np.fmax(np.array([pairs[name] for name in names], "f"), 0)
    return np.ascontiguousarray(np.log(np.minimum(values, 1e30) + 0.01).T)


def _rate(progress: float, peak: float) -> float:
    if progress < _WARM_SHARE:
        return peak * progress / _WARM_SHARE
    return peak * math.cos((progress - _WARM_SHARE) / (1 - _WARM_SHARE) * math.pi / 2) ** 2


def _adam(
    value: np.ndarray, slope: np.ndarray, moment: tuple[np.ndarray, ...], step: int, rate: float
) -> None:
    mean, square = moment
    # The tiny terms keep an idle instance's moments from decaying into slow denormal numbers.
    mean += 0.1 * (slope - mean + 1e-20)
    square += 0.001 * (slope * slope - square + 1e-20)
    value *= 1 - rate * _DECAY
    value -= rate * math.sqrt(1 - 0.999**step) / (1 - 0.9**step) * mean / (np.sqrt(square) + 1e-8)
