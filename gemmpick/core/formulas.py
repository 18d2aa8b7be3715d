"""Writing features as ordinary arithmetic, which is recorded as the steps of a selector file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from gemmpick.core.steps import NUMBER, SOURCES, Step


class Formula:
    """A number that depends on the problem, the card or the instance. A comparison gives 0 or 1."""

    def __init__(self, name: str, *operands: Formula | float | str) -> None:
        self.name = name
        self.operands = operands if name in SOURCES else tuple(map(_formula, operands))

    def __add__(self, other: Formula | float) -> Formula:
        return Formula("add", self, other)

    def __sub__(self, other: Formula | float) -> Formula:
        return Formula("subtract", self, other)

    def __rsub__(self, other: float) -> Formula:
        return Formula("subtract", other, self)

    def __mul__(self, other: Formula | float) -> Formula:
        return Formula("multiply", self, other)

    def __truediv__(self, other: Formula | float) -> Formula:
        return Formula("divide", self, other)

    def __rtruediv__(self, other: float) -> Formula:
        return Formula("divide", other, self)

    def __lt__(self, other: Formula | float) -> Formula:
        return Formula("less", self, other)

    def __gt__(self, other: Formula | float) -> Formula:
        return Formula("less", other, self)

    def __bool__(self) -> bool:
        raise TypeError("a formula has no value yet: choose with `where`")

    __radd__, __rmul__ = __add__, __mul__


def _formula(value: Formula | float | str) -> Formula:
    return value if isinstance(value, Formula) else Formula(NUMBER, float(value))


def _operation(name: str) -> Callable[..., Formula]:
    return lambda *operands: Formula(name, *operands)


ceil, floor, where, divisor = map(_operation, ("ceil", "floor", "where", "divisor"))


def least(*values: Formula | float) -> Formula:
    return reduce(_operation("min"), map(_formula, values))


def most(*values: Formula | float) -> Formula:
    return reduce(_operation("max"), map(_formula, values))


def traced(results: Sequence[Formula | float]) -> tuple[tuple[Step, ...], list[int]]:
    """The steps, each only once, and the place of each result among them."""
    steps: dict[Step, int] = {}
    places: dict[Formula, int] = {}

    def place(formula: Formula) -> int:
        if formula not in places:
            operands = (place(x) if isinstance(x, Formula) else x for x in formula.operands)
            step = formula.name, *operands
            places[formula] = steps.setdefault(step, len(steps))
        return places[formula]

    found = [place(_formula(result)) for result in results]
    return tuple(steps), found
