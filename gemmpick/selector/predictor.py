"""Running a model with NumPy: estimate every instance, then run the full model on a shortlist.

The same code answers for one problem, at a pick, and for thousands, in training.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.selector.model import (
    LARGEST_FEATURE,
    LEAST_US,
    LOG_OFFSET,
    MOST_DEVIATIONS,
    Model,
    Network,
    Shortlist,
)
from gemmpick.selector.pairs import FeatureMaker, Pairs
from gemmpick.selector.ranges import doublings

_VISITS_IN_CACHE = 16_384  # of a tree by a pair, made at once
_WORTH_PARTITIONING = 256  # fewer values are sorted whole
_NODE = np.dtype([("threshold", "f4"), ("feature", "u2"), ("left", "u2")])  # one read of memory
UNLISTED_PENALTY = 0.08  # so that an estimate never beats the full model's best
_TWIN_LEAD = 1e-4


class Estimates(NamedTuple):
    """The cost model's answer for each pair, in microseconds."""

    us: np.ndarray
    parts: np.ndarray  # a row for each part of the cost
    floor: np.ndarray
    best: np.ndarray  # the least among the problem's instances

    def inputs(self, at: np.ndarray) -> np.ndarray:
        """The rows that are added to the trees' inputs."""
        us, parts, floor, best = (each.take(at, -1) for each in self)
        added = np.vstack([us / floor, best / floor, us / best, parts / us])
        return np.clip(added, -LARGEST_FEATURE, LARGEST_FEATURE).astype(np.float32)


class Scored(NamedTuple):
    log_us: np.ndarray
    costs: np.ndarray  # the same, less the vendor's margin: the lowest is the pick
    disagreement: np.ndarray  # the network's `log_us` less that of the trees


class Predictor:
    def __init__(self, model: Model, instances: Sequence[Instance]) -> None:
        """`instances` are the model's."""
        self.model = model
        self.features = FeatureMaker(model.features, instances, model.knows_baselines)
        self.is_vendor = self.features.is_vendor
        self.is_pooled = model.costs.is_pooled & ~self.is_vendor
        ends = accumulate(map(len, model.features.terms.values()), initial=0)
        self._parts = [slice(*each) for each in pairwise(ends)]
        self._rates = np.ascontiguousarray(model.costs.rates.T, float)
        forest = model.forest
        self._depth, self._roots = forest.depth(), forest.roots.astype(np.intp)
        self._nodes = np.empty(len(forest.left), _NODE)
        self._nodes["feature"], self._nodes["left"] = forest.feature, forest.left
        # A leaf leads to itself, so that all walks can take as many steps.
        self._nodes["threshold"] = np.where(forest.left, forest.value, np.float32(np.inf))

    def scored(self, pairs: Pairs, sizes: Shortlist, also: np.ndarray | bool = False) -> Scored:
        """The estimate answers for all but a problem's shortlist, the vendor and `also`."""
        starts, group = grouped(pairs.problem_at)
        vendor, pooled = self.is_vendor[pairs.instance_at], self.is_pooled[pairs.instance_at]
        estimates = self.estimated(pairs)
        rough = estimates.us * self.model.costs.shortlist_scales[pairs.instance_at]
        wanted = vendor | pairs.is_twin | also
        wanted[_least(rough, ~(vendor | pooled), group, sizes.own)] = True
        screened = wanted.copy()
        screened[_least(rough, pooled, group, sizes.screened)] = True
        listed = np.flatnonzero(screened)
        named, margin = self.features.named(pairs.where(listed))
        inputs = np.vstack([named, estimates.inputs(listed)])
        by_trees = np.log(estimates.us[listed])
        if sizes.screened > sizes.pooled and pooled.any():
            quick = by_trees + self.by_trees(inputs, False, sizes.screening_trees)
            rough[listed] = np.where(pooled[listed], np.exp(quick), rough[listed])
            wanted[listed[_least(quick, pooled[listed], group[listed], sizes.pooled)]] = True
            kept = np.flatnonzero(wanted[listed])
            listed, by_trees, margin = listed[kept], by_trees[kept], margin[kept]
            named, inputs = named[:, kept], inputs[:, kept]

        modelled_at = pairs.modelled_at[listed]
        by_trees += self.by_trees(inputs, self.is_vendor[modelled_at])
        disagreement, share = np.zeros(len(rough)), 0.0
        if network := self.model.network:
            groups = self.model.costs.groups[modelled_at]
            over_floor = forward(network, standardised(network, named), groups)[-1][:, 0]
            disagreement[listed] = np.log(estimates.floor[listed]) + over_floor - by_trees
            share = network.share
        log_us, margins = np.full(len(rough), np.inf), np.zeros(len(rough))
        log_us[listed], margins[listed] = by_trees + share * disagreement[listed], margin

        # The vendor's margin grows where the trees and the network disagree on the gain.
        ours = np.where(vendor, np.inf, log_us)
        order = listed[np.lexsort((ours[listed], group[listed]))]
        best = np.zeros(len(starts), np.intp)
        best[group[order][::-1]] = order[::-1]
        best = best[group]
        gap = disagreement - disagreement[best]
        margins += np.minimum(self.model.doubt * share * np.abs(gap), self.model.most_doubt)
        if any(far := [doublings(self.model.ranges, each) for each in pairs.problems]):
            # Far from the training problems it is larger, and each learner must clear it alone.
            own, gap = np.take(far, pairs.problem_at), gap * ~vendor[best] * (share > 0)
            margins += own * self.model.far_margin
            margins += (own > 0) * np.maximum(share * gap, (share - 1) * gap)
        costs = log_us - vendor * margins
        unlisted = np.maximum(np.log(np.fmax(rough, LEAST_US)), log_us[best] + UNLISTED_PENALTY)
        log_us, costs = (np.where(np.isinf(log_us), unlisted, each) for each in (log_us, costs))
        if pairs.is_baseline.any():
            _answer_for_vendor(pairs, vendor, group, log_us, costs)
        return Scored(log_us, costs, disagreement)

    def of_many(
        self,
        problems: Sequence[Any],
        gpu: Gpu,
        wanted: np.ndarray,
        sizes: Shortlist,
        baselines: Sequence[Instance | None] = (),
    ) -> Scored:
        """Matrices by problem and instance, like `wanted`, and infinite where it is not set."""
        found = np.full((len(Scored._fields), *wanted.shape), np.inf, np.float32)
        for first, pairs in self.features.of_many(problems, gpu, wanted, baselines):
            found[:, first + pairs.problem_at, pairs.instance_at] = self.scored(pairs, sizes)
        return Scored(*found)

    def estimated(self, pairs: Pairs) -> Estimates:
        costs, terms = self.model.costs, self.features.terms(pairs)
        mode = np.minimum(np.maximum(terms.mode, 0), costs.rows.shape[1] - 1).astype(np.intp)
        groups = costs.groups.take(pairs.modelled_at).astype(np.intp)
        rows = costs.rows.take(groups * costs.rows.shape[1] + mode).astype(np.intp)
        parts = np.empty((len(self._parts), len(rows)))
        for own, total in zip(self._parts, parts, strict=True):
            spent = self._rates[own].take(rows, 1)
            np.multiply(spent, terms.counts[own], out=spent).sum(axis=0, out=total)
        us = np.maximum(parts.sum(axis=0), LEAST_US)
        starts, group = grouped(pairs.problem_at)
        best = np.minimum.reduceat(np.where(pairs.is_baseline, np.inf, us), starts)[group]
        return Estimates(us, parts, terms.floor, best)

    def by_trees(
        self, inputs: np.ndarray, is_vendor: np.ndarray | bool, trees: int | None = None
    ) -> np.ndarray:
        """`inputs` has a column for each pair. With `trees`, only the first so many are summed."""
        roots, sums = self._roots[:, :trees], np.empty(inputs.shape[1])
        rows = np.broadcast_to(is_vendor, len(sums)).astype(np.intp)
        at_once = -(-_VISITS_IN_CACHE // roots.shape[1])
        for start in range(0, len(sums), at_once):
            block = inputs[:, start : start + at_once].T
            flat, offsets = block.ravel(), np.arange(0, block.size, len(inputs))[:, None]
            nodes = roots[rows[start : start + at_once]]
            for _ in range(self._depth):
                node = self._nodes.take(nodes)
                nodes += node["left"]
                nodes += flat.take(node["feature"] + offsets) >= node["threshold"]
            sums[start : start + len(block)] = self.model.forest.value.take(nodes).sum(1, float)
        return sums


def _answer_for_vendor(
    pairs: Pairs, vendor: np.ndarray, group: np.ndarray, log_us: np.ndarray, costs: np.ndarray
) -> None:
    """Its known kernel does. An instance that is the same kernel leads it, by a quicker launch."""
    baseline = np.full(group[-1] + 1, -1)
    baseline[group[pairs.is_baseline]] = np.flatnonzero(pairs.is_baseline)
    at = np.flatnonzero((vendor | pairs.is_twin) & (baseline[group] >= 0))
    known = baseline[group[at]]
    log_us[at], costs[at] = log_us[known], costs[known] - _TWIN_LEAD * pairs.is_twin[at]


def _least(values: np.ndarray, among: np.ndarray, group: np.ndarray, count: int) -> np.ndarray:
    """The positions of each problem's `count` least values, of those that `among` marks."""
    at = np.flatnonzero(among)
    if len(at) <= count:
        return at
    if group[0] == group[-1]:  # a pick's one problem
        return at[first_in_order(values[at], count)]
    starts, own = grouped(group[at])
    if len(at) < _WORTH_PARTITIONING * len(starts):
        return at[places(values[at], starts, own) < count]
    return np.concatenate([x[first_in_order(values[x], count)] for x in np.split(at, starts[1:])])


def first_in_order(values: np.ndarray, count: int | None) -> np.ndarray:
    """The positions of the `count` least values, as a stable sort has them."""
    if count is None or len(values) < max(count + 1, _WORTH_PARTITIONING):
        return values.argsort(kind="stable")[:count]
    near = np.flatnonzero(~(values > np.partition(values, count)[count]))
    return near[values[near].argsort(kind="stable")[:count]]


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


def forward(network: Network, inputs: np.ndarray, groups: np.ndarray) -> list[np.ndarray]:
    """Each layer's input, and last the prediction, as a column."""
    layers = [inputs, inputs @ network.weights[0] + network.biases[0][groups]]
    for weight, bias in zip(network.weights[1:], network.biases[1:], strict=True):
        layers.append(np.maximum(layers[-1], 0, out=layers[-1]) @ weight + bias)
    return layers
