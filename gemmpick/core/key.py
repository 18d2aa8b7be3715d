"""A problem of any operation: the named values that change its best instance."""

import math
import operator
from binascii import crc32
from collections.abc import Mapping
from typing import Any, NamedTuple

from gemmpick.core.errors import InputError

MAX_KEY_VALUE = 2**53
UNLIKE = 4  # a difference of category or alignment counts as this many doublings of a size

Param = int | float | str


class Key(NamedTuple):
    """A number is a size, which a model generalises over. Text is a category, such as a dtype."""

    names: tuple[str, ...]
    values: tuple[Param, ...]

    @classmethod
    def checked(cls, named: Mapping[str, Any]) -> "Key":
        """Validate, and spell equal keys equally."""
        names = tuple(sorted(named))
        return cls(names, tuple(_value(name, named[name]) for name in names))

    def as_dict(self) -> dict[str, Param]:
        return dict(zip(self.names, self.values, strict=True))

    @property
    def sizes_by_name(self) -> dict[str, float]:
        return {name: x for name, x in self.as_dict().items() if not isinstance(x, str)}

    @property
    def kind(self) -> tuple[str, str]:
        """An instance is trusted only on the kinds of problem that it was timed on."""
        named = self.as_dict().items()
        return "", " ".join(f"{name}={value}" for name, value in named if isinstance(value, str))

    @property
    def coordinates(self) -> list[float]:
        """In which problems that run alike lie close. A unit is a doubling."""
        found: list[float] = []
        for value in self.values:
            if isinstance(value, str):
                found += 0, UNLIKE * (2 + crc32(ascii(value).encode()) % 1009)
            else:  # Triton compiles apart for multiples of 16
                found += math.log2(1 + abs(value)), value % 16 == 0
        return found

    def quantity(self, name: str) -> float:
        """A size, or a ratio of products of sizes, such as `tokens*top_k/experts`."""
        named = self.as_dict()
        above, below = (math.prod(float(named[x]) for x in side) for side in factors_of(name))
        return above / below if below else math.inf

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.as_dict().items())


def factors_of(quantity: str) -> tuple[list[str], list[str]]:
    """The names above and below the line."""
    above, _, below = quantity.partition("/")
    return above.split("*"), below.split("*") if below else []


def _value(name: str, value: Any) -> Param:
    if value is None or isinstance(value, str):
        return str(value)
    if not isinstance(value, float):
        try:
            value = operator.index(value) + 0  # a bool becomes an int
        except TypeError:
            raise TypeError(f"the key {name} must be a number or text, not {value!r}") from None
    if not abs(value) <= MAX_KEY_VALUE:
        raise InputError(f"the key {name} must be from -2**53 to 2**53, not {value}")
    return int(value) if value == int(value) else value
