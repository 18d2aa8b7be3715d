"""The arguments on which a user's kernel is timed."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gemmpick.core.errors import InputError

ArgumentValues = Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Any]]

_MOST_LISTED = 2000  # combinations: up to here, each is tried once
_ROUND_SHARE = 0.4


def samples(space: ArgumentValues, seed: int) -> Iterator[dict[str, Any]]:
    """In random order, so that a deadline leaves a fair sample. A large space has no end."""
    draw = random.Random(seed)
    if not isinstance(space, Mapping):
        listed = list(space)
        if not listed or not all(isinstance(each, Mapping) for each in listed):
            raise InputError("learn takes a dict of sequences, or a list of dicts of arguments")
        return map(dict, draw.sample(listed, len(listed)))
    for name, values in space.items():
        if isinstance(values, str) or not hasattr(values, "__getitem__") or not len(values):
            raise InputError(f"{name} needs a sequence of values, such as a range, not {values!r}")
    # `tolist` makes Python's numbers of an array's, which Triton would refuse.
    columns = {n: v.tolist() if hasattr(v, "tolist") else v for n, v in space.items()}
    if math.prod(map(len, columns.values())) <= _MOST_LISTED:
        rows = itertools.product(*columns.values())
        return samples([dict(zip(columns, row, strict=True)) for row in rows], seed)
    return ({n: _value(values, draw) for n, values in columns.items()} for _ in itertools.count())


def _value(values: Sequence[Any], draw: random.Random) -> Any:
    """From a range of sizes: evenly or log-uniformly, and often a round number, as sizes are."""
    if not isinstance(values, range) or min(values[0], values.step) < 1 or draw.random() < 0.3:
        return draw.choice(values)
    size = values[0] * (values[-1] / values[0]) ** draw.random()
    if draw.random() < _ROUND_SHARE:
        unit = 1 << max(0, int(math.log2(size)) - draw.randint(0, 3))
        size = round(size / unit) * unit
    return values[min(len(values) - 1, max(0, round((size - values[0]) / values.step)))]
