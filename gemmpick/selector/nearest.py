"""The nearest listed problems. A table that holds nothing but winners picks by copying theirs."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gemmpick.core.key import Key
from gemmpick.core.problem import Problem
from gemmpick.selector.stored_winners import UNLIKE, form_code, in_order


class Neighbours:
    """A stored file's `nearest` means one distance for dense GEMM, and another for keys."""

    def __init__(self, measured: Mapping[Any, int]) -> None:
        self._listed = listed = in_order(measured)
        self._winners = np.array([measured[problem] for problem in listed])
        self._distances = (_KeyDistances if listed[0].key_names else _DenseDistances)(listed)

    def order(self, problem: Any) -> list[int]:
        """The positions of the winners, each at the place of its nearest problem."""
        return list(dict.fromkeys(self._winners[self._by_distance(problem)].tolist()))

    def nearest(self, problem: Any, count: int) -> list[Any]:
        return [self._listed[at] for at in self._by_distance(problem)[:count]]

    def _by_distance(self, problem: Any) -> np.ndarray:
        distances = self._distances.to(problem)
        return np.argsort(distances, kind="stable")[: np.isfinite(distances).sum()]


class _DenseDistances:
    """The product of the ratios of the sizes."""

    def __init__(self, listed: list[Problem]) -> None:
        self._sizes = np.maximum([problem.sizes for problem in listed], 1).astype(float).T
        self._forms = np.array(list(map(form_code, listed)))

    def to(self, problem: Problem) -> np.ndarray:
        distances = np.where(self._forms == form_code(problem), 1.0, UNLIKE)
        for listed, size in zip(self._sizes, problem.sizes, strict=True):
            distances *= np.maximum(listed, size or 1) / np.minimum(listed, size or 1)
        return distances


class _KeyDistances:
    """Between coordinates, and infinite for another kind."""

    def __init__(self, listed: list[Key]) -> None:
        self._listed = [(key.kind, key.coordinates) for key in listed]

    def to(self, key: Key) -> np.ndarray:
        kind, here = key.kind, key.coordinates
        return np.array([math.dist(x, here) if own == kind else np.inf for own, x in self._listed])
