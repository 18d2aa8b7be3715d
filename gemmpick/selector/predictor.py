"""Running a model with NumPy: estimate every instance, then run the full model on a shortlist.

The same code answers for one problem, at a pick, and for thousands, in training.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gemmpick.core.calculator import Calculator
from gemmpick.core.features import Features
from gemmpick.core.gpu import Gpu
from gemmpick.core.key import Key
from gemmpick.core.problem import Problem
from gemmpick.selector.model import (
    LARGEST_FEATURE,
    LEAST_US,
    LOG_OFFSET,
    MOST_DEVIATIONS,
    Model,
    Network,
)

_PAIRS_AT_ONCE = 8192
_ROWS_IN_CACHE = 64  # rows that go through the trees at once
_UNLISTED_PENALTY = 0.08  # so that an estimate never beats the full model's best


class Pairs(NamedTuple):
    """Problems with instances, in order of problem. The matrices have a column for each pair."""

    problem_at: np.ndarray
    instance_at: np.ndarray
    named: np.ndarray
    terms: np.ndarray
    mode: np.ndarray
    floor: np.ndarray
    margin: np.ndarray


class Scored(NamedTuple):
    log_us: np.ndarray
    costs: np.ndarray  # the same, less the vendor's margin: the lowest is the pick


class FeatureMaker:
    def __init__(self, features: Features) -> None:
        self._calculator = Calculator(features.steps, features.parameters)
        terms = [place for places in features.terms.values() for place in places]
        self._places = [
            *features.named.values(),
            *terms,
            features.mode,
            features.floor,
            features.margin,
        ]
        self._named = len(features.named)

    @np.errstate(all="ignore")
    def of_one(self, problem: Problem | Key, gpu: Gpu, instance_at: np.ndarray) -> Pairs:
        values = self._calculator.of_problem(self._calculator.inputs_of(problem), gpu)
        return self._pairs(values, np.zeros(len(instance_at), np.intp), instance_at)

    def of_many(self, problems: Sequence[Problem], gpu: Gpu, wanted: np.ndarray) -> Iterator[Pairs]:
        """`wanted` marks pairs by problem and instance. They come a few problems at a time."""
        step = max(1, _PAIRS_AT_ONCE * len(problems) // max(1, int(wanted.sum())))
        for start in range(0, len(problems), step):
            problem_at, instance_at = np.nonzero(wanted[start : start + step])
            if len(problem_at):
                some = problems[start : start + step]
                inputs = np.array(list(map(self._calculator.inputs_of, some)))
                with np.errstate(all="ignore"):
                    values = self._calculator.of_problems(inputs, gpu)
                    values = self._calculator.spread(values, problem_at, self._places)
                    pairs = self._pairs(values, start + problem_at, instance_at)
                yield pairs

    def _pairs(self, values: list[Any], problem_at: np.ndarray, instance_at: np.ndarray) -> Pairs:
        values = self._calculator.of_pairs(values, instance_at)
        rows = np.empty((len(self._places), len(instance_at)))
        for row, place in enumerate(self._places):
            rows[row] = values[place]
        # `fmin` also replaces NaN.
        np.maximum(np.fmin(rows, LARGEST_FEATURE, out=rows), -LARGEST_FEATURE, out=rows)
        named, terms, (mode, floor, margin) = rows[: self._named], rows[self._named : -3], rows[-3:]
        return Pairs(problem_at, instance_at, named, terms, mode, np.fmax(floor, LEAST_US), margin)


class Predictor:
    def __init__(self, model: Model, is_vendor: np.ndarray) -> None:
        """`is_vendor` has an entry for each of the model's instances."""
        self.model, self._is_vendor = model, is_vendor
        self.features = FeatureMaker(model.features)
        sizes = list(map(len, model.features.terms.values()))
        self._part_starts = np.cumsum([0, *sizes[:-1]])
        forest = model.forest
        self._depth, self._roots = forest.depth(), forest.roots.astype(np.intp)
        self._feature = forest.feature.astype(np.intp)
        # A leaf leads to itself, so that all walks can take as many steps.
        self._left = np.arange(len(forest.left)) + forest.left
        self._threshold = np.where(forest.left, forest.value, np.float32(np.inf))

    def scored(self, pairs: Pairs, shortlist: int, also: np.ndarray | bool = False) -> Scored:
        """The estimate answers for all but a problem's `shortlist` best, the vendor and `also`."""
        starts, group = grouped(pairs.problem_at)
        vendor = self._is_vendor[pairs.instance_at]
        estimate, added = self.estimated(pairs)
        rough = estimate * self.model.costs.shortlist_scales[pairs.instance_at]
        likeliest = places(np.where(vendor, np.inf, rough), starts, group) < shortlist
        listed = np.flatnonzero(vendor | also | likeliest)

        named = pairs.named[:, listed].astype(np.float32)
        inputs = np.vstack([named, added[:, listed]])
        by_trees = np.log(estimate[listed]) + self.by_trees(inputs, vendor[listed])
        disagreement, share = np.zeros(len(rough)), 0.0
        if network := self.model.network:
            over_floor = forward(network, standardised(network, named), pairs.instance_at[listed])
            disagreement[listed] = np.log(pairs.floor[listed]) + over_floor[-1][:, 0] - by_trees
            share = network.share
        log_us = np.full(len(rough), np.inf)
        log_us[listed] = by_trees + share * disagreement[listed]

        # The vendor's margin grows where the trees and the network disagree on the gain.
        best = np.lexsort((np.where(vendor, np.inf, log_us), group))[starts][group]
        doubt = self.model.doubt * share * np.abs(disagreement - disagreement[best])
        costs = log_us - vendor * (pairs.margin + np.minimum(doubt, self.model.most_doubt))
        unlisted = np.maximum(np.log(np.fmax(rough, LEAST_US)), log_us[best] + _UNLISTED_PENALTY)
        return Scored(*(np.where(np.isinf(log_us), unlisted, each) for each in (log_us, costs)))

    def of_many(
        self, problems: Sequence[Problem], gpu: Gpu, wanted: np.ndarray, shortlist: int
    ) -> Scored:
        """Matrices by problem and instance, like `wanted`, and infinite where it is not set."""
        found = np.full((2, *wanted.shape), np.inf, np.float32)
        for pairs in self.features.of_many(problems, gpu, wanted):
            found[:, pairs.problem_at, pairs.instance_at] = self.scored(pairs, shortlist)
        return Scored(*found)

    def estimated(self, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
        """The cost model's microseconds, and the rows that it adds to the trees' inputs."""
        rates, rows, _ = self.model.costs
        mode = np.minimum(np.maximum(pairs.mode, 0), rows.shape[1] - 1).astype(np.intp)
        parts = np.add.reduceat(
            rates[rows[pairs.instance_at, mode]].T * pairs.terms, self._part_starts
        )
        estimate = np.maximum(parts.sum(axis=0), LEAST_US)
        starts, group = grouped(pairs.problem_at)
        best = np.minimum.reduceat(estimate, starts)[group]
        added = np.vstack(
            [estimate / pairs.floor, best / pairs.floor, estimate / best, parts / estimate]
        )
        return estimate, np.clip(added, -LARGEST_FEATURE, LARGEST_FEATURE).astype(np.float32)

    def by_trees(self, inputs: np.ndarray, is_vendor: np.ndarray) -> np.ndarray:
        """`inputs` has a column for each pair."""
        sums = np.empty(inputs.shape[1])
        for start in range(0, len(sums), _ROWS_IN_CACHE):
            block = inputs[:, start : start + _ROWS_IN_CACHE].T
            flat, offsets = block.ravel(), np.arange(0, block.size, len(inputs))[:, None]
            nodes = self._roots[is_vendor[start : start + _ROWS_IN_CACHE] * 1]
            for _ in range(self._depth):
                values = flat.take(self._feature.take(nodes) + offsets)
                nodes = self._left.take(nodes) + (values >= self._threshold.take(nodes))
            sums[start : start + len(block)] = self.model.forest.value.take(nodes).sum(1, float)
        return sums


def grouped(problem_at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each problem's pairs start, and for each pair the number of its problem among those."""
    is_first = np.ones(len(problem_at), bool)
    is_first[1:] = problem_at[1:] != problem_at[:-1]
    return np.flatnonzero(is_first), is_first.cumsum() - 1


def places(values: np.ndarray, starts: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Of each value among its problem's, from 0 for the least."""
    found = np.empty(len(values), np.intp)
    found[np.lexsort((values, group))] = np.arange(len(values)) - starts[group]
    return found


def logarithms(named: np.ndarray) -> np.ndarray:
    """With a row for each pair."""
    return np.log(np.maximum(named.T, 0) + np.float32(LOG_OFFSET), order="C")


def standardised(network: Network, named: np.ndarray) -> np.ndarray:
    inputs = (logarithms(named) - network.centre) / network.spread
    return np.maximum(np.minimum(inputs, MOST_DEVIATIONS), -MOST_DEVIATIONS)


def forward(network: Network, inputs: np.ndarray, instance_at: np.ndarray) -> list[np.ndarray]:
    """Each layer's input, and last the prediction, as a column."""
    layers = [inputs, inputs @ network.weights[0] + network.biases[0][instance_at]]
    for weight, bias in zip(network.weights[1:], network.biases[1:], strict=True):
        layers.append(np.maximum(layers[-1], 0, out=layers[-1]) @ weight + bias)
    return layers
