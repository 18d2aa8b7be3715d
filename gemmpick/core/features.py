"""The features of a model, in the form that a selector file carries."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from gemmpick.core.formulas import Formula, traced
from gemmpick.core.steps import Step

Formulas = dict[str, Formula]
MODES = 32
MANY = 2.0**40


class Features(NamedTuple):
    """Each number but a parameter's is a place in `steps`."""

    steps: tuple[Step, ...]
    parameters: Mapping[str, np.ndarray]  # a number for each of the model's instances
    named: Mapping[str, int]  # what the trees and the network are given
    terms: Mapping[str, list[int]]  # what the cost model has a rate for, by part of the cost
    mode: int  # which of an instance's rates apply
    floor: int  # a time that no instance beats
    margin: int  # the least predicted gain for which the vendor is left


def features_from(
    parameters: dict[str, np.ndarray],
    named: Formulas,
    terms: dict[str, list[Formula | float]],
    others: Sequence[Formula | float],
) -> Features:
    """`others` are the mode, the floor and the margin."""
    steps, places = traced([*named.values(), *chain(*terms.values()), *others])
    left = iter(places)
    return Features(
        steps,
        parameters,
        {name: next(left) for name in named},
        {part: [next(left) for _ in own] for part, own in terms.items()},
        *left,
    )


def numbered(values: Sequence[object]) -> np.ndarray:
    """Numbers as they are, words by their alphabetical place from 1, and 0 for None."""
    if any(isinstance(value, str) for value in values):
        place = {word: at for at, word in enumerate(sorted(set(map(str, values))), 1)}
        values = [None if value is None else place[str(value)] for value in values]
    return np.array([max(-MANY, min(value or 0, MANY)) for value in values], float)  # type: ignore[call-overload]
