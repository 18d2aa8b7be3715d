"""The quantities on which a `Legality` sets bounds.

A quantity is a number of a problem, such as `k`; a ratio of products of them, such as
`tokens*top_k/experts`; or the remainder of either, such as `k%128`.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any


@lru_cache(4096)
def factors_of(quantity: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names above and below the line."""
    ratio = quantity.rpartition("%")[0] if modulus_of(quantity) else quantity
    above, _, below = ratio.partition("/")
    return tuple(above.split("*")), tuple(below.split("*")) if below else ()


@lru_cache(4096)
def modulus_of(quantity: str) -> int:
    """0 for a quantity that is no remainder."""
    _, sign, digits = quantity.rpartition("%")
    return int(digits) if sign and digits.isdecimal() and len(digits) < 16 else 0


def value_of(quantity: str, numbers: Mapping[str, Any]) -> float:
    above, below = (math.prod(float(numbers[x]) for x in side) for side in factors_of(quantity))
    ratio = above / below if below else math.inf
    return ratio % modulus if (modulus := modulus_of(quantity)) else ratio
