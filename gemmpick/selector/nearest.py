"""Copying the winner of the nearest listed problem, for tables that hold nothing but winners."""

from collections.abc import Mapping

import numpy as np

from gemmpick.core.problem import Problem
from gemmpick.selector.measured import UNLIKE, form_code, in_order


class Neighbours:
    """The distance is the product of the ratios of the sizes, so the exports need no logarithm."""

    def __init__(self, measured: Mapping[Problem, int]) -> None:
        problems = in_order(measured)
        self._sizes = np.maximum([problem.sizes for problem in problems], 1).astype(float).T
        self._forms = np.array([form_code(problem) for problem in problems])
        self._winners = np.array([measured[problem] for problem in problems])

    def order(self, problem: Problem) -> list[int]:
        """The positions of the winners, each at the place of its nearest problem."""
        alike = self._forms == form_code(problem)
        distance = np.where(alike, 1.0, UNLIKE)
        for listed, size in zip(self._sizes, problem.sizes, strict=True):
            distance *= np.maximum(listed, size or 1) / np.minimum(listed, size or 1)
        return list(dict.fromkeys(self._winners[np.argsort(distance, kind="stable")].tolist()))
