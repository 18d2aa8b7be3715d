"""A problem of any operation: the named values that change its best instance."""

import operator
from collections.abc import Mapping

from gemmpick.problem import Any, InputError, NamedTuple, Param

MAX_KEY_VALUE = 2**53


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
