"""Running steps with NumPy, for many problems or many instances at once."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gemmpick.core.gpu import Gpu
from gemmpick.core.key import Key
from gemmpick.core.problem import Problem
from gemmpick.core.steps import (
    GPU,
    INSTANCE,
    KEY,
    NUMBER,
    OPERATIONS,
    PROBLEM,
    SOURCES,
    Step,
    by_instance,
    input_names,
    inputs_of,
    needed_for,
    read_input,
)

# For each step: where its value is put, its function, and where its operands are.
Work = Sequence[tuple[int, Callable[..., Any], Step]]


def _divisors(values: np.ndarray) -> np.ndarray:
    whole = np.where((values > 0) & (values < 2.0**62), values, 0).astype(np.int64)
    return (whole & -whole).astype(float)


_ON_ARRAYS: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "floor": np.floor,
    "ceil": np.ceil,
    "less": lambda a, b: np.less(a, b).astype(float),
    "where": np.where,
    "divisor": _divisors,
}


class Calculator:
    """Runs the steps that lead to some results. Those that need no instance run once a problem."""

    def __init__(self, steps: Sequence[Step], results: Sequence[int]) -> None:
        self._start = [operands[0] if name == NUMBER else None for name, *operands in steps]
        numbered = [(at, steps[at]) for at in needed_for(steps, results)]
        self._problem = [(at, step[1:]) for at, step in numbered if step[0] in (PROBLEM, KEY)]
        self._input_places: dict[Sequence[str], list[tuple[int, str | None]]] = {}  # by key names
        self._gpu = [(at, step[1]) for at, step in numbered if step[0] == GPU]
        self._instance = [(at, step[1]) for at, step in numbered if step[0] == INSTANCE]
        depends = by_instance(steps)
        work = [(at, step[0], step[1:]) for at, step in numbered if step[0] not in SOURCES]
        shared = [each for each in work if not depends[each[0]]]
        self._one_problem = [(at, OPERATIONS[name].on_floats, args) for at, name, args in shared]
        self._problems = [(at, _ON_ARRAYS[name], args) for at, name, args in shared]
        pairs = [(at, _ON_ARRAYS[name], args) for at, name, args in work if depends[at]]
        self._pairs, self._results = _reusing_places(pairs, results)
        self.parameter_names = [name for _, name in self._instance]  # those that are read
        read = {*results, *(at for _, _, operands in pairs for at in operands)}
        self._spread = [at for at in read if not depends[at]]

    def of_pairs(
        self,
        problems: Sequence[Problem | Key],
        gpu: Gpu,
        problem_at: np.ndarray,
        parameters: Mapping[str, np.ndarray],
    ) -> np.ndarray:
        """A row for each result, with an entry for each pair, as `problem_at` has."""
        inputs = list(map(self._inputs_of, problems))
        if len(problems) == 1:
            values = _run(self._one_problem, self._started(inputs[0], gpu))
        else:
            columns = np.array(inputs, float).reshape(len(problems), -1).T.copy()
            values = _run(self._problems, self._started(columns, gpu))
            for at in self._spread:
                if np.ndim(values[at]):
                    values[at] = values[at][problem_at]
        for at, name in self._instance:
            values[at] = parameters[name]
        _run(self._pairs, values)
        rows = np.empty((len(self._results), len(problem_at)))
        for row, place in enumerate(self._results):
            rows[row] = values[place]
        return rows

    def _inputs_of(self, problem: Problem | Key) -> list[float]:
        """The value of each step that reads the problem."""
        if (places := self._input_places.get(names := problem.key_names)) is None:
            places = self._input_places[names] = [
                (input_names(names).index(name), word[0] if word else None)
                for _, (name, *word) in self._problem
            ]
        inputs = inputs_of(problem)
        return [read_input(inputs[at], word) for at, word in places]

    def _started(self, inputs: Any, gpu: Gpu) -> list[Any]:
        values = self._start.copy()
        for (at, _), value in zip(self._problem, inputs, strict=True):
            values[at] = value
        for at, name in self._gpu:
            values[at] = float(getattr(gpu, name))
        return values


def _reusing_places(work: Work, results: Sequence[int]) -> tuple[Work, list[int]]:
    """Each value replaces one that is no longer needed, so that the arrays stay in the cache."""
    last_read = {operand: at for at, _, operands in work for operand in operands}
    place_of: dict[int, int] = {}
    kept, moved, free = set(results), [], []
    for at, function, operands in work:
        places = tuple(place_of.get(operand, operand) for operand in operands)
        spent = {x for x in operands if x in place_of and last_read[x] == at and x not in kept}
        free += [place_of[operand] for operand in spent]
        place_of[at] = free.pop() if free else at
        moved.append((place_of[at], function, places))
    return moved, [place_of.get(result, result) for result in results]


def _run(work: Work, values: list[Any]) -> list[Any]:
    for at, function, operands in work:
        if len(operands) == 2:  # nearly all, and twice as quick as the general call
            values[at] = function(values[operands[0]], values[operands[1]])
        else:
            values[at] = function(*[values[operand] for operand in operands])
    return values
