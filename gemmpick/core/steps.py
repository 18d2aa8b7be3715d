"""The model's features, as a list of arithmetic steps that a selector file carries.

A file says how each of its features is computed, so a later release may train on other features
and still pick as before with older files. The exports write the same steps out as source text.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gemmpick.core.gpu import Gpu
from gemmpick.core.key import Key
from gemmpick.core.problem import Problem
from gemmpick.core.quantities import Form, Quantities, form_of, quantity_values

Step = tuple[Any, ...]  # a source and a name or number, or an operation and earlier steps
# A step on a key gives its number, or with a word as well, 1 where the key is that word.
PROBLEM, GPU, INSTANCE, NUMBER, KEY = SOURCES = "problem", "gpu", "instance", "number", "key"
PROBLEM_INPUTS = (*Quantities._fields, *Form._fields)
GPU_INPUTS = ("sms", "shared_bytes")


def divide(a: float, b: float) -> float:
    return a / b if b else math.inf


def divisor(a: float) -> float:
    """The largest power of two that divides a whole number."""
    whole = int(a) if 0 < a < 2.0**62 else 0
    return float(whole & -whole)


def _divisors(values: np.ndarray) -> np.ndarray:
    whole = np.where((values > 0) & (values < 2.0**62), values, 0).astype(np.int64)
    return (whole & -whole).astype(float)


class Operator(NamedTuple):
    """Each rounds as IEEE doubles do, so its four forms agree to the bit."""

    operands: int
    on_floats: Callable[..., float]
    on_arrays: Callable[..., np.ndarray]
    python: str
    c: str


OPERATIONS = {
    "add": Operator(2, operator.add, np.add, "{0} + {1}", "{0} + {1}"),
    "subtract": Operator(2, operator.sub, np.subtract, "{0} - {1}", "{0} - {1}"),
    "multiply": Operator(2, operator.mul, np.multiply, "{0} * {1}", "{0} * {1}"),
    "divide": Operator(2, divide, np.divide, "divide({0}, {1})", "{0} / {1}"),
    "min": Operator(2, min, np.minimum, "min({0}, {1})", "{1} < {0} ? {1} : {0}"),
    "max": Operator(2, max, np.maximum, "max({0}, {1})", "{1} > {0} ? {1} : {0}"),
    "floor": Operator(1, lambda a: a // 1, np.floor, "{0} // 1", "gemmpick_floor({0})"),
    "ceil": Operator(1, lambda a: -(-a // 1), np.ceil, "-(-{0} // 1)", "-gemmpick_floor(-{0})"),
    "less": Operator(
        2, lambda a, b: float(a < b), lambda a, b: (a < b) * 1.0, "float({0} < {1})", "{0} < {1}"
    ),
    "where": Operator(
        3, lambda a, b, c: b if a else c, np.where, "{1} if {0} else {2}", "{0} != 0 ? {1} : {2}"
    ),
    "divisor": Operator(1, divisor, _divisors, "divisor({0})", "gemmpick_divisor({0})"),
}  # fmt: skip


def problem_inputs(problem: Problem) -> tuple[int, ...]:
    """The values of `PROBLEM_INPUTS`."""
    form = form_of(problem)
    return quantity_values(*problem.sizes, form) + form


def by_instance(steps: Sequence[Step]) -> list[bool]:
    """Which steps depend on the instance."""
    depends: list[bool] = []
    for name, *operands in steps:
        found = name == INSTANCE if name in SOURCES else any(depends[at] for at in operands)
        depends.append(found)
    return depends


def check_steps(steps: Sequence[Step], parameters: Mapping[str, object]) -> None:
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


class Calculator:
    """Runs the steps in two stages, since most need no instance and are done once a problem."""

    def __init__(self, steps: Sequence[Step], parameters: Mapping[str, np.ndarray]) -> None:
        self._start = [operands[0] if name == NUMBER else None for name, *operands in steps]
        numbered = list(enumerate(steps))
        self._problem = [(at, PROBLEM_INPUTS.index(s[1])) for at, s in numbered if s[0] == PROBLEM]
        keys = [(at, step[1:]) for at, step in numbered if step[0] == KEY]
        self._keys = [operands for _, operands in keys]
        self._problem += [(at, position) for position, (at, _) in enumerate(keys)]
        self._gpu = [(at, step[1]) for at, step in numbered if step[0] == GPU]
        self._instance = [(at, parameters[s[1]]) for at, s in numbered if s[0] == INSTANCE]
        depends = by_instance(steps)
        work = [(at, OPERATIONS[s[0]], s[1:]) for at, s in numbered if s[0] not in SOURCES]
        self._one_problem = [(at, o.on_floats, args) for at, o, args in work if not depends[at]]
        self._problems = [(at, o.on_arrays, args) for at, o, args in work if not depends[at]]
        self._pairs = [(at, o.on_arrays, args) for at, o, args in work if depends[at]]

    def inputs_of(self, problem: Problem | Key) -> Sequence[float]:
        if not isinstance(problem, Key):
            return problem_inputs(problem)
        named = problem.as_dict()
        values = (named[name] == word[0] if word else named[name] for name, *word in self._keys)
        return [0.0 if isinstance(value, str) else float(value) for value in values]

    def of_problem(self, inputs: Sequence[float], gpu: Gpu) -> list[Any]:
        """A float for each step that needs no instance."""
        return _run(self._one_problem, self._started(list(map(float, inputs)), gpu))

    def of_problems(self, inputs: np.ndarray, gpu: Gpu) -> list[Any]:
        """The same for a row of `inputs` to each problem, as arrays where the problems differ."""
        return _run(self._problems, self._started(np.array(inputs.T, float, order="C"), gpu))

    def spread(self, values: list[Any], problem_at: np.ndarray, wanted: Sequence[int]) -> list[Any]:
        """From an entry for each problem to one for each pair, where pairs or `wanted` need it."""
        for at in {*wanted, *(at for _, _, operands in self._pairs for at in operands)}:
            if np.ndim(values[at]):
                values[at] = values[at][problem_at]
        return values

    def of_pairs(self, values: Sequence[Any], instance_at: np.ndarray) -> list[Any]:
        """Every step's value. An array in `values` has an entry for each of `instance_at`."""
        values = list(values)
        for at, column in self._instance:
            values[at] = column[instance_at]
        return _run(self._pairs, values)

    def _started(self, inputs: Any, gpu: Gpu) -> list[Any]:
        values = self._start.copy()
        for at, position in self._problem:
            values[at] = inputs[position]
        for at, name in self._gpu:
            values[at] = float(getattr(gpu, name))
        return values


def _run(work: Sequence[tuple[int, Callable[..., Any], Step]], values: list[Any]) -> list[Any]:
    for at, function, operands in work:
        if len(operands) == 2:  # nearly all, and twice as quick as the general call
            values[at] = function(values[operands[0]], values[operands[1]])
        else:
            values[at] = function(*[values[operand] for operand in operands])
    return values
