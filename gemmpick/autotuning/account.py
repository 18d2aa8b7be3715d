"""The account of which config each kernel runs, and how it was chosen."""

from collections.abc import Hashable
from enum import StrEnum
from typing import Any, NamedTuple
from weakref import WeakSet


class How(StrEnum):
    ONLY = "only config"
    TIMED = "timed"
    STORED = "stored"
    SHIPPED = "shipped"
    SELECTOR = "selector"
    PREDICTED = "predicted"
    UNTUNED = "untuned"
    FALLBACK = "fallback"
    PROGRAM = "set by the program"


class Chosen(NamedTuple):
    kernel: str  # with its module
    key: tuple[Hashable, ...]  # as in the kernel's `cache`; empty if the kernel has one config
    config: Any  # a `triton.Config`
    how: How


class ChosenConfigs(list[Chosen]):
    """The rows, by kernel. Prints as a table."""

    def __repr__(self) -> str:
        cells = [("kernel", "how", "config", "key")]
        for row in self:
            config = " ".join(f"{name}={x}" for name, x in row.config.all_kwargs().items())
            cells.append((row.kernel, row.how, config, ", ".join(map(str, row.key))))
        kernel, how, width = (max(len(row[i]) for row in cells) for i in range(3))
        return "\n".join(f"{a:{kernel}}  {b:{how}}  {c:{width}}  {d}" for a, b, c, d in cells)


# By the tuner's id too, since several tuners may wrap one function.
_rows: dict[tuple[str, int, tuple[Hashable, ...]], Chosen] = {}
launched: WeakSet[Any] = WeakSet()  # the tuners, since a program may fill their `cache` itself


def note(tuner: Any, key: tuple[Hashable, ...], config: Any, how: How) -> None:
    _rows[_name_of(tuner), id(tuner), key] = Chosen(_name_of(tuner), key, config, how)


def coverage() -> ChosenConfigs:
    """Each kernel that gemmpick's tuner has launched, with its config at each key."""
    for tuner in list(launched):
        for key, config in list(tuner.cache.items()):
            row = _rows.get((_name_of(tuner), id(tuner), key))
            if row is None or row.config is not config:
                note(tuner, key, config, How.PROGRAM)
    return ChosenConfigs(sorted(_rows.values(), key=lambda row: row.kernel))


def _name_of(tuner: Any) -> str:
    return f"{tuner.base_fn.__module__}.{tuner.base_fn.__name__}"
