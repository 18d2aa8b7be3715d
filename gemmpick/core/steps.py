"""The features of a model or a tree, as a list of arithmetic steps that a selector file carries.

A file says how each of its features is computed, so a later release may train on other features
and still pick as before with older files. The exports write the same steps out as source text.
Nothing here needs NumPy, so that a compact selector picks without it.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from gemmpick.core.key import Key
from gemmpick.core.problem import Problem
from gemmpick.core.quantities import Form, Quantities, form_of, quantity_values

Step = tuple[Any, ...]  # a source and a name or number, or an operation and earlier steps
# A step on a key gives its number, or with a word as well, 1 where the key is that word.
PROBLEM, GPU, INSTANCE, NUMBER, KEY = SOURCES = "problem", "gpu", "instance", "number", "key"
PROBLEM_INPUTS = (*Quantities._fields, *Form._fields)
GPU_INPUTS = ("sms", "shared_bytes")
_MOST_STEPS = 20_000


def divide(a: float, b: float) -> float:
    return a / b if b else math.inf


def divisor(a: float) -> float:
    """The largest power of two that divides a whole number."""
    whole = int(a) if 0 < a < 2.0**62 else 0
    return float(whole & -whole)


class Operator(NamedTuple):
    """Each rounds as IEEE doubles do, so these forms and the calculator's agree to the bit."""

    operands: int
    on_floats: Callable[..., float]
    python: str
    c: str


# The builtins `min` and `max` take twice as long as these lambdas.
OPERATIONS = {
    "add": Operator(2, operator.add, "{0} + {1}", "{0} + {1}"),
    "subtract": Operator(2, operator.sub, "{0} - {1}", "{0} - {1}"),
    "multiply": Operator(2, operator.mul, "{0} * {1}", "{0} * {1}"),
    "divide": Operator(2, divide, "divide({0}, {1})", "{0} / {1}"),
    "min": Operator(2, lambda a, b: b if b < a else a, "min({0}, {1})", "{1} < {0} ? {1} : {0}"),
    "max": Operator(2, lambda a, b: b if b > a else a, "max({0}, {1})", "{1} > {0} ? {1} : {0}"),
    "floor": Operator(1, lambda a: a // 1, "{0} // 1", "gemmpick_floor({0})"),
    "ceil": Operator(1, lambda a: -(-a // 1), "-(-{0} // 1)", "-gemmpick_floor(-{0})"),
    "less": Operator(2, lambda a, b: float(a < b), "float({0} < {1})", "{0} < {1}"),
    "where": Operator(
        3, lambda a, b, c: b if a else c, "{1} if {0} else {2}", "{0} != 0 ? {1} : {2}"
    ),
    "divisor": Operator(1, divisor, "divisor({0})", "gemmpick_divisor({0})"),
}


def input_names(key_names: Sequence[str]) -> Sequence[str]:
    """What steps can read of the problems that have these `key_names`."""
    return key_names or PROBLEM_INPUTS


def inputs_of(problem: Problem | Key) -> Sequence[Any]:
    """The values of `input_names`. Those of a key may be words."""
    if isinstance(problem, Key):
        return problem.values
    form = form_of(problem)
    return quantity_values(problem.m, problem.n, problem.k, problem.batch, form) + form


def read_input(value: float | str, word: str | None = None) -> float:
    """What a step on the problem gives for this input."""
    if word is not None:
        return float(value == word)
    return 0.0 if isinstance(value, str) else float(value)


def needed_for(steps: Sequence[Step], results: Iterable[int]) -> list[int]:
    """The places of the results and of all steps that lead to them, in order."""
    needed = set(results)
    for place in range(max(needed, default=-1), -1, -1):
        if place in needed and steps[place][0] not in SOURCES:
            needed.update(steps[place][1:])
    return sorted(needed)


def by_instance(steps: Sequence[Step]) -> list[bool]:
    """Which steps depend on the instance."""
    depends: list[bool] = []
    for name, *operands in steps:
        found = name == INSTANCE if name in SOURCES else any(depends[at] for at in operands)
        depends.append(found)
    return depends


def check_steps(steps: Sequence[Step], parameters: Mapping[str, object]) -> None:
    if len(steps) > _MOST_STEPS:
        raise ValueError(f"its features take more than {_MOST_STEPS:,} steps")
    known = {PROBLEM: PROBLEM_INPUTS, GPU: GPU_INPUTS, INSTANCE: parameters}
    for place, (name, *operands) in enumerate(steps):
        if name == NUMBER:
            sound = list(map(type, operands)) == [float] and math.isfinite(operands[0])
        elif name == KEY:
            sound = list(map(type, operands)) in ([str], [str, str])
        elif name in known:
            sound = len(operands) == 1 and operands[0] in known[name]
        else:
            earlier = all(type(at) is int and 0 <= at < place for at in operands)
            sound = earlier and name in OPERATIONS and len(operands) == OPERATIONS[name].operands
        if not sound:
            raise ValueError(f"step {place} of its features is {[name, *operands]!r:.200}")
