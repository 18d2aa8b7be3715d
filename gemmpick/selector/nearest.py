"""Copying the winner of the nearest listed problem, for tables that hold nothing but winners."""

from collections.abc import Mapping

import numpy as np

from gemmpick.core.problem import Problem
from gemmpick.selector.measured import UNLIKE, in_order, key_of


class Neighbours:
    """The distance is the product of the ratios of the sizes, so the exports need no logarithm."""

    def __init__(self, measured: Mapping[Problem, int]) -> None:
        problems = in_order(measured)
        self._sizes = np.maximum([problem.sizes for problem in problems], 1).astype(float).T
        forms = [key_of(problem)[4:] for problem in problems]
        self._forms = {form: at for at, form in enumerate(dict.fromkeys(forms))}
        self._form_at = np.array([self._forms[form] for form in forms])
        self._winners = np.array([measured[problem] for problem in problems])

    def order(self, problem: Problem) -> list[int]:
        """The positions of the winners, each at the place of its nearest problem."""
        alike = self._form_at == self._forms.get(key_of(problem)[4:], -1)
        distance = np.where(alike, 1.0, UNLIKE)
        for listed, size in zip(self._sizes, problem.sizes, strict=True):
            distance *= np.maximum(listed, size or 1) / np.minimum(listed, size or 1)
        return list(dict.fromkeys(self._winners[np.argsort(distance, kind="stable")].tolist()))
