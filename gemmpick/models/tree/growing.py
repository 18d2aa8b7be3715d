"""Growing a tree whose splits lower the cost of the best single pick in each leaf."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gemmpick.models.settings import TrainingSettings

_MOST_DEPTH = 24  # bounds the time of a pick
_SAMPLED_ROWS = 2000  # enough to choose a split by
_CONTENDERS = 10
_FEWEST_ROWS = 3
_LEAST_LOSS = 3e-7  # a node whose picks lose less than this share of the examples stays a leaf


@dataclass
class Node:
    rows: np.ndarray
    cost: float  # as a leaf
    feature: int = 0
    threshold: float = 0.0
    children: tuple[Node, Node] | None = None


def grow(features: np.ndarray, costs: np.ndarray, settings: TrainingSettings) -> Node:
    """`costs` has a column for each instance."""
    random = np.random.default_rng(settings.seed)
    ranks = np.column_stack([_ranks(each) for each in features.T])
    costs = costs.astype(np.float32)
    least = _LEAST_LOSS * len(costs)

    def grown(rows: np.ndarray, depth: int) -> Node:
        own = costs[rows]
        node = Node(rows, float(own.sum(axis=0).min()))
        if depth == _MOST_DEPTH or node.cost - own.min(axis=1).sum() <= least:
            return node
        some = random.permutation(len(rows))[:_SAMPLED_ROWS]
        if split := _best_split(ranks[rows[some]], own[some], settings.lookahead):
            node.feature, below, above = split[0], *rows[some[list(split[1:])]]
            values = features[:, node.feature]
            node.threshold = float(values[below] + values[above]) / 2
            left = values[rows] <= node.threshold
            if not left.all():
                node.children = grown(rows[left], depth + 1), grown(rows[~left], depth + 1)
        return node

    root = grown(np.arange(len(costs)), 0)
    leaf_penalty = least
    while _pruned(root, leaf_penalty)[1] > settings.leaves:
        leaf_penalty *= 1.05
    return root


def _ranks(values: np.ndarray) -> np.ndarray:
    """In 16 bits, which numpy sorts in linear time."""
    distinct, ranks = np.unique(values, return_inverse=True)
    return (ranks * min(1, 65535 / len(distinct))).astype(np.uint16)


def _best_split(
    ranks: np.ndarray, costs: np.ndarray, lookahead: float
) -> tuple[int, int, int] | None:
    """The feature, and the rows on either side of its threshold."""
    count = len(costs)
    if count < 2 * _FEWEST_ROWS:
        return None
    order = np.argsort(ranks.T, axis=1, kind="stable")
    ordered = np.take_along_axis(ranks.T, order, axis=1)
    allowed = ordered[:, 1:] > ordered[:, :-1]
    allowed[:, : _FEWEST_ROWS - 1] = allowed[:, count - _FEWEST_ROWS :] = False
    varied = np.flatnonzero(allowed.any(axis=1))
    if not len(varied):
        return None
    order, allowed = order[varied], allowed[varied]
    contenders = np.ascontiguousarray(costs[:, _contenders(costs)].T)
    left = np.cumsum(contenders[:, order], axis=2)[..., :-1]
    total = contenders.sum(axis=1)[:, None, None]
    after = left.min(axis=0) + (total - left).min(axis=0)
    sizes = np.arange(1, count, dtype=np.float32)
    # A split that only separates the instances often allows a later split that lowers the cost.
    left -= total * (sizes / count)
    left -= left.mean(axis=0)
    apart = np.einsum("ijk,ijk->jk", left, left) / len(contenders) * count / (sizes * sizes[::-1])
    score = np.where(allowed, after - lookahead * apart, np.inf)
    feature, at = np.unravel_index(score.argmin(), score.shape)
    return int(varied[feature]), int(order[feature, at]), int(order[feature, at + 1])


def _contenders(costs: np.ndarray) -> list[int]:
    """The few instances that between them serve these rows best."""
    chosen = [int(costs.sum(axis=0).argmin())]
    held = costs[:, chosen[0], None]
    while len(chosen) < _CONTENDERS:
        gains = np.maximum(held - costs, 0).sum(axis=0)
        if gains.max() <= 0:
            break
        chosen.append(int(gains.argmax()))
        held = np.minimum(held, costs[:, chosen[-1], None])
    return chosen


def _pruned(node: Node, leaf_penalty: float) -> tuple[float, int]:
    """Cuts subtrees that save less than `leaf_penalty` a leaf. Gives the cost and leaves left."""
    if node.children:
        (left, lefts), (right, rights) = (_pruned(child, leaf_penalty) for child in node.children)
        if node.cost - left - right > leaf_penalty * (lefts + rights - 1):
            return left + right, lefts + rights
        node.children = None
    return node.cost, 1
