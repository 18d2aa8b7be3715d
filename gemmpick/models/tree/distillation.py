"""One tree over features of the problem that learns given costs, with a ranking in each leaf."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gemmpick.core.calculator import Calculator
from gemmpick.core.formulas import Formula, traced
from gemmpick.core.gpu import Gpu
from gemmpick.core.problem_features import tree_features
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.timings import Timings
from gemmpick.models.tree.growing import Node, grow
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.tree import Tree

_LONGEST_RANKING = 12  # bounds the size of the file
_SHORTEST_RANKING = 4
_ILLEGAL_PENALTY = 0.002

Ranking = tuple[int, ...]


class Failures(NamedTuple):
    """The problems on which an instance really failed, which ones did, and which ones ran."""

    features: np.ndarray
    failed: np.ndarray
    ran: np.ndarray

    def where(self, keep: np.ndarray) -> Failures:
        return Failures(*(matrix[keep] for matrix in self))


class _Split(NamedTuple):
    feature: int
    threshold: float
    left: _Split | list[int]
    right: _Split | list[int]


def distil(
    problems: Sequence[Any],
    log_times: np.ndarray,
    timings: Timings,
    gpu: Gpu,
    settings: TrainingSettings,
) -> SelectorFile:
    """`log_times` are by problem and instance of `timings`, and infinite where one is not legal.

    Of `timings`, only what failed is used, and the vendor: a ranking may end soon after it.
    """
    features, vendor = tree_features(timings.problems), timings.vendor
    failing = timings.where(timings.failures.sum(axis=1) > 0)
    values = _values(features, failing.problems, gpu)
    failures = Failures(values, failing.failures, failing.marking(failing.timed))
    legal = np.isfinite(log_times)
    regret = log_times - log_times.min(axis=1, keepdims=True)
    loss = 1 - np.exp(-regret)
    # Where an instance is not legal, the pick moves on, at worst to the vendor.
    instead = 0.5 if vendor is None else loss[:, vendor, None] + _ILLEGAL_PENALTY
    root = grow(_values(features, problems, gpu), np.where(legal, loss, instead), settings)
    loss = np.where(legal, loss, 0)

    def ranked(rows: np.ndarray | slice) -> list[int]:
        """By mean loss where legal, since a pick skips an instance where it is not."""
        seen = legal[rows].sum(axis=0)
        mean = loss[rows].sum(axis=0) / np.maximum(seen, 1)
        return [column for column in np.argsort(mean, kind="stable").tolist() if seen[column]]

    def grown(node: Node, failures: Failures) -> _Split | list[int]:
        if node.children is None:
            order = ranked(node.rows)
            if len(failures.failed):
                return _avoiding(failures, list(dict.fromkeys(order + fallback)))
            end = order.index(vendor) + 1 if vendor in order else len(order)
            return order[: np.clip(end, _SHORTEST_RANKING, _LONGEST_RANKING)]
        feature, threshold = node.feature, node.threshold
        goes_left = failures.features[:, feature] <= threshold
        left = grown(node.children[0], failures.where(goes_left))
        right = grown(node.children[1], failures.where(~goes_left))
        return left if left == right else _Split(feature, threshold, left, right)

    # Where a leaf knows nothing of a problem, the vendor is the safe answer.
    safe = [] if vendor is None else [vendor]
    fallback = list(dict.fromkeys([*safe, *ranked(slice(None)), *range(legal.shape[1])]))
    tree, rankings = _flattened(grown(root, failures), features)
    file = SelectorFile(gpu, tuple(timings.instances), tree, rankings, tuple(fallback), {})
    return file._replace(keys=timings.problems[0].key_names)


def _values(features: dict[str, Formula], problems: Sequence[Any], gpu: Gpu) -> np.ndarray:
    """With a row for each problem."""
    if not problems:
        return np.empty((0, len(features)))
    calculator = Calculator(*traced(list(features.values())))
    return calculator.of_pairs(problems, gpu, np.arange(len(problems)), {}).T


def _avoiding(failures: Failures, order: list[int]) -> _Split | list[int]:
    """A leaf in which those that failed come last; or several, if a problem would need one."""
    has_failed = failures.failed.sum(axis=0) > 0
    has_no_instance = failures.ran.any(axis=1) & ~failures.ran[:, ~has_failed].any(axis=1)
    differing = np.flatnonzero(np.ptp(failures.features, axis=0))
    if has_no_instance.any() and len(differing):
        values = failures.features[:, differing[0]]
        distinct = np.unique(values)
        threshold = float(distinct[(len(distinct) - 1) // 2])
        left = _avoiding(failures.where(values <= threshold), order)
        right = _avoiding(failures.where(values > threshold), order)
        return _Split(int(differing[0]), threshold, left, right)
    order = sorted(order, key=lambda column: has_failed[column])
    if not failures.ran[:, order[:_LONGEST_RANKING]].any(axis=1).all():
        return order
    return order[:_LONGEST_RANKING]


def _flattened(
    root: _Split | list[int], features: dict[str, Formula]
) -> tuple[Tree, tuple[Ranking, ...]]:
    splits = [root] if isinstance(root, _Split) else []
    rankings: dict[Ranking, int] = {} if isinstance(root, _Split) else {tuple(root): 0}

    def place(node: _Split | list[int]) -> int:
        if not isinstance(node, _Split):
            return ~rankings.setdefault(tuple(node), len(rankings))
        splits.append(node)
        return len(splits) - 1

    # The list grows as it is read, so every child comes after its parent.
    children = [(place(split.left), place(split.right)) for split in splits]
    names, used = list(features), sorted({split.feature for split in splits})
    rows = [(used.index(s.feature), s.threshold, *x) for s, x in zip(splits, children, strict=True)]
    tree = Tree.of(*zip(*rows, strict=True), features={names[x]: features[names[x]] for x in used})
    return tree, tuple(rankings)
