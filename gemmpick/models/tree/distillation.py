"""One tree over shape features that learns XGBoost's scores, with a ranking in each leaf."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gemmpick.core.gpu import Gpu
from gemmpick.core.problem import Problem
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.tree.growing import Node, grow
from gemmpick.selector.features import problem_features
from gemmpick.selector.file import Tree

_LONGEST_RANKING = 12  # bounds the size of the file
_SHORTEST_RANKING = 4
_ILLEGAL_PENALTY = 0.002

Ranking = tuple[int, ...]


class TreeExamples(NamedTuple):
    """Predicted log times of problems by instances, infinite where an instance is not legal."""

    features: np.ndarray
    log_times: np.ndarray


class Failures(NamedTuple):
    """The problems on which an instance really failed, which ones did, and which ones ran."""

    features: np.ndarray
    failed: np.ndarray
    ran: np.ndarray

    def where(self, keep: np.ndarray) -> Failures:
        return Failures(*(matrix[keep] for matrix in self))


class Distilled(NamedTuple):
    tree: Tree
    rankings: tuple[Ranking, ...]
    fallback: Ranking


class _Split(NamedTuple):
    feature: int
    threshold: float
    left: _Split | list[int]
    right: _Split | list[int]


def feature_matrix(problems: Sequence[Problem], gpu: Gpu) -> np.ndarray:
    return np.array([problem_features(problem, gpu) for problem in problems], dtype=float)


def distil(
    examples: TreeExamples, failures: Failures, vendor: int | None, settings: TrainingSettings
) -> Distilled:
    """`vendor` is the vendor's column: it can always run, so a ranking may end soon after it."""
    legal = np.isfinite(examples.log_times)
    regret = examples.log_times - examples.log_times.min(axis=1, keepdims=True)
    loss = 1 - np.exp(-regret)
    # Where an instance is not legal, the pick moves on, at worst to the vendor.
    instead = 0.5 if vendor is None else loss[:, vendor, None] + _ILLEGAL_PENALTY
    root = grow(examples.features, np.where(legal, loss, instead), settings)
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
    return Distilled(*_flattened(grown(root, failures)), tuple(fallback))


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


def _flattened(root: _Split | list[int]) -> tuple[Tree, tuple[Ranking, ...]]:
    splits = [root] if isinstance(root, _Split) else []
    rankings: dict[Ranking, int] = {} if isinstance(root, _Split) else {tuple(root): 0}

    def place(node: _Split | list[int]) -> int:
        if not isinstance(node, _Split):
            return ~rankings.setdefault(tuple(node), len(rankings))
        splits.append(node)
        return len(splits) - 1

    # The list grows as it is read, so every child comes after its parent.
    rows = [(s.feature, s.threshold, place(s.left), place(s.right)) for s in splits]
    return Tree(*zip(*rows, strict=True)), tuple(rankings)
