"""What the keys of grouped GEMM and of the experts share: their checks, and their routing."""

import math
import operator
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from gemmpick.core.errors import InputError
from gemmpick.core.key import Key
from gemmpick.kernels.common.keys import checked_values

MOST_GROUPS = 1024  # the kernels pack a group's number into 10 bits
MOST_ROWS = 2**24
MOST_SIDE = 2**20
MOST_SKEW = 4


def checked_key(
    operation: str, named: Mapping[str, Any], sizes: Collection[str], **choices: Collection[str]
) -> Key:
    """As `checked_values`, with a `skew` that is 0 by default."""
    given = checked_values(operation, named, sizes, choices, skew=0)
    if not (isinstance(given["skew"], int | float) and 0 <= given["skew"] <= MOST_SKEW):
        raise InputError(f"skew must be a number from 0 to {MOST_SKEW}, not {given['skew']!r}")
    return Key.checked(given)


def beyond_kernels(rows: int, groups: int, n: int, k: int, multiple: int) -> str | None:
    """Why no kernel takes a product of these sizes."""
    if not rows * groups * n * k:
        return "an empty product runs no kernel"
    if n % multiple or k % multiple:
        return f"the kernels need the sides of a matrix to be multiples of {multiple}"
    if groups > MOST_GROUPS:
        return f"the kernels take at most {MOST_GROUPS} matrices"
    if rows > MOST_ROWS or max(n, k) > MOST_SIDE or rows * max(n, k) > 2**34:
        return "the kernels take at most 2**24 rows of 2**20 elements, and 2**34 elements in all"
    return None


def groups_used(tokens: int, top_k: int, groups: int, skew: float) -> float:
    """How many groups get a row, on average, when each token goes to `top_k` different ones."""
    if skew and top_k < groups <= MOST_GROUPS:
        return sum(1 - (1 - chance) ** tokens for chance in _chances(top_k, groups, skew))
    return groups * (1 - (1 - min(1, top_k / groups)) ** tokens) if groups else 0


@lru_cache(256)
def _chances(top_k: int, groups: int, skew: float) -> tuple[float, ...]:
    """A token's chance of each group, by Rosén's approximation for draws without replacement."""
    weights = [rank**-skew for rank in range(1, groups + 1)]
    if top_k == 1:
        total = sum(weights)
        return tuple(weight / total for weight in weights)
    rate = 0.0
    while True:  # Newton's method, for the rate at which the chances add up to `top_k`
        misses = [math.exp(-rate * weight) for weight in weights]
        if (shortfall := top_k - groups + sum(misses)) < 1e-6:
            return tuple(1 - miss for miss in misses)
        rate += shortfall / sum(map(operator.mul, weights, misses))


def routing_class(key: Key) -> str:
    return "skewed" if key.as_dict()["skew"] else "even"


def rows_class(rows_per_group: float) -> str:
    limits = (limit for limit in (1, 16, 128) if rows_per_group < limit)
    return next((f"under {limit}" for limit in limits), "128 or more")
