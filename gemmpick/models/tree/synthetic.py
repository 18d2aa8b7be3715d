"""Problems around the training ones, on which the tree learns the regressor's predictions.

They range widely in size and alignment, because a tree does not extrapolate.
"""

from typing import Any

import numpy as np

from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.problem import MAX_SIZE, Problem
from gemmpick.models.timings import Timings

_RESIZED = 0.8  # the chance that a size changes
_SPREAD = 1.05  # by this many doublings, as a standard deviation
_COPIED = 0.5  # the chance that the form, and again the alignment, comes from another problem
_MOST_DIVISOR = 256


def problems_like(training: Timings, count: int, seed: int) -> list[Any]:
    """The training problems, then up to `count` others within their range of sizes."""
    random = np.random.default_rng(seed)
    problems, chances = training.problems, training.weights / training.weights.sum()
    given = [problem.sizes_by_name for problem in problems]
    if not (names := [name for name in given[0] if _is_size([own.get(name) for own in given])]):
        return problems
    known = np.maximum(np.array([[own[name] for name in names] for own in given]), 1)
    widths = np.array([ITEM_BYTES.get(str(each.as_dict().get("dtype")), 0) for each in problems])
    parents = random.choice(len(problems), count, p=chances)
    forms, styles = (_sources(parents, widths, random) for _ in range(2))
    sizes = _resized(known[parents], known[styles], random)
    sizes = np.clip(sizes, known.min(axis=0), known.max(axis=0))
    sizes[(known[parents] == 1) & np.equal(names, "batch")] = 1
    kept = sizes.prod(axis=1, dtype=float) <= 4 * known.prod(axis=1, dtype=float).max()
    children = zip(sizes[kept].tolist(), forms[kept], styles[kept], strict=True)
    return problems + [
        _child(problems[form], dict(zip(names, own, strict=True)), problems[style])
        for own, form, style in children
    ]


def _is_size(values: list[Any]) -> bool:
    """Flags, shares and words are left as they are."""
    return (
        all(type(value) is int and 0 <= value <= MAX_SIZE for value in values) and max(values) > 1
    )


def _child(form: Any, sizes: dict[str, int], style: Any) -> Any:
    """Rows are aligned as in the problem that the sizes take their roundness from."""
    child = form.resized(**sizes)
    return child._replace(alignment=style.alignment) if isinstance(child, Problem) else child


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
