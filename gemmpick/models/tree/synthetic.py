"""Problems around the training ones, on which the tree learns the regressor's predictions.

They range widely in size and alignment, because a tree does not extrapolate.
"""

import numpy as np

from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.problem import Problem
from gemmpick.models.timings import Timings

_RESIZED = 0.8  # the chance that a size changes
_SPREAD = 1.05  # by this many doublings, as a standard deviation
_COPIED = 0.5  # the chance that the form, and again the alignment, comes from another problem
_MOST_DIVISOR = 256


def problems_like(training: Timings, count: int, seed: int) -> list[Problem]:
    """The training problems, then up to `count` others within their range of sizes."""
    random = np.random.default_rng(seed)
    problems, chances = training.problems, training.weights / training.weights.sum()
    known = np.maximum(np.array([problem.sizes for problem in problems]), 1)
    widths = np.array([ITEM_BYTES[problem.dtype] for problem in problems])
    parents = random.choice(len(problems), count, p=chances)
    forms, styles = (_sources(parents, widths, random) for _ in range(2))
    sizes = _resized(known[parents], known[styles], random)
    sizes = np.clip(sizes, known.min(axis=0), known.max(axis=0))
    sizes[known[parents, 3] == 1, 3] = 1
    kept = sizes.prod(axis=1, dtype=float) <= 4 * known.prod(axis=1, dtype=float).max()
    children = zip(sizes[kept].tolist(), forms[kept], styles[kept], strict=True)
    return problems + [
        problems[form]._replace(m=m, n=n, k=k, batch=batch, alignment=problems[style].alignment)
        for (m, n, k, batch), form, style in children
    ]


def _sources(parents: np.ndarray, widths: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Problems of the parent's element size, since its sizes may not suit another."""
    sources = parents.copy()
    copies = random.random(len(parents)) < _COPIED
    for width in np.unique(widths):
        copying = copies & (widths[parents] == width)
        sources[copying] = random.choice(np.flatnonzero(widths == width), copying.sum())
    return sources


def _resized(sizes: np.ndarray, styles: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Near `sizes`, and as round or as odd as `styles`."""
    doublings = random.normal(0, _SPREAD, sizes.shape) * (random.random(sizes.shape) < _RESIZED)
    exponents = np.maximum(np.log2(sizes) + doublings, 0)
    divisor = np.minimum(np.minimum(styles & -styles, _MOST_DIVISOR), 1 << exponents.astype(int))
    multiple = np.rint(2**exponents / divisor).astype(np.int64)
    moved = np.where(divisor >= 8, multiple, multiple | 1) * divisor
    is_power = (styles & (styles - 1) == 0) & (styles > 4) & (random.random(sizes.shape) < 0.5)
    return np.where(is_power, 1 << np.rint(exponents).astype(int), moved)
