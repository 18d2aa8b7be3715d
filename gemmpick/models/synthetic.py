"""Problems like the training ones, on which XGBoost teaches the tree."""

import numpy as np

from gemmpick.models.timings import Timings
from gemmpick.problem import ITEM_BYTES, Problem

_RESIZED = 0.5  # the chance that a size changes
_SPREAD = 0.8  # by this many doublings, as a standard deviation
_REALIGNED = 0.15  # the chance that an aligned size takes another divisor
_REFORMED = 0.25  # the chance that layout, dtype and bias come from another problem
_ALIGNED_DIVISORS = (16, 32, 64, 128, 256)


def problems_like(training: Timings, count: int, seed: int) -> list[Problem]:
    """The training problems, then `count` others near them."""
    random = np.random.default_rng(seed)
    problems, chances = training.problems, training.emphasis / training.emphasis.sum()
    parents, donors = random.choice(len(problems), (2, count), p=chances)
    donors = np.where(random.random(count) < _REFORMED, donors, parents)
    known = np.maximum(np.array([problem[:4] for problem in problems]), 1)
    sizes = np.clip(_jittered(known[parents], random), known.min(axis=0), known.max(axis=0))
    unbatched = known[parents, 3] == 1
    sizes[unbatched, 3] = 1
    return problems + [
        _child(problems[parent], problems[donor], size)
        for parent, donor, size in zip(parents, donors, sizes.tolist(), strict=True)
    ]


def _jittered(sizes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Other sizes of the same sort: powers of two stay so, and so does poor alignment."""
    doublings = random.normal(0, _SPREAD, sizes.shape)
    divisor = np.minimum(sizes & -sizes, _ALIGNED_DIVISORS[-1])
    aligned = divisor >= _ALIGNED_DIVISORS[0]
    realigned = random.random(sizes.shape) < _REALIGNED
    divisor = np.where(aligned & realigned, random.choice(_ALIGNED_DIVISORS, sizes.shape), divisor)
    multiple = np.maximum(np.rint(sizes * 2**doublings / divisor), 1).astype(np.int64)
    moved = np.where(aligned, multiple, multiple | 1) * divisor

    is_power = sizes & (sizes - 1) == 0
    power = np.maximum(sizes * 2 ** np.rint(doublings), 1).astype(np.int64)
    moved = np.where(is_power & (random.random(sizes.shape) < 0.5), power, moved)
    return np.where(random.random(sizes.shape) < _RESIZED, moved, sizes)


def _child(parent: Problem, donor: Problem, sizes: list[int]) -> Problem:
    # The parent's sizes may make no sense for another width of element.
    form = donor if ITEM_BYTES[donor.dtype] == ITEM_BYTES[parent.dtype] else parent
    m, n, k, batch = sizes
    return Problem(
        m, n, k, batch, form.layout, form.dtype, form.bias, parent.alignment, form.variant
    )
