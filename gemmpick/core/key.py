"""A problem of any operation: the named values that change its best instance."""

import math
import operator
from binascii import crc32
from collections.abc import Mapping
from typing import Any, NamedTuple

from gemmpick.core.bounded import value_of
from gemmpick.core.errors import InputError

DENSE = "dense"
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
    def operation(self) -> str | None:
        """None for a user's kernel or table that names none. A key is never dense GEMM's."""
        name = self.as_dict().get("operation")
        return name if isinstance(name, str) and name != DENSE else None

    @property
    def key_names(self) -> tuple[str, ...]:
        return self.names

    @property
    def numbers(self) -> Mapping[str, float]:
        """What a bound can be set on."""
        return self.sizes_by_name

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
        """A point that lies close to those of problems that run alike. A unit is a doubling."""
        found: list[float] = []
        for value in self.values:
            if isinstance(value, str):
                found += 0, UNLIKE * (2 + crc32(ascii(value).encode()) % 1009)
            else:  # Triton compiles apart for multiples of 16
                found += math.log2(1 + abs(value)), value % 16 == 0
        return found

    def resized(self, **sizes: Any) -> "Key":
        """With other sizes, which are not checked."""
        return self._replace(values=tuple(map(sizes.get, self.names, self.values)))

    def quantity(self, name: str) -> float:
        return value_of(name, self.as_dict())

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.as_dict().items())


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
