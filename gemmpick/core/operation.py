"""What datasets, training and scoring ask of a kind of work, in place of reading its fields."""

import math
from binascii import crc32
from collections.abc import Iterable

from gemmpick.core.key import Key
from gemmpick.problem import (
    FULL_ALIGNMENT,
    ITEM_BYTES,
    Any,
    InputError,
    Problem,
    Variant,
    quantities,
)

_UNLIKE = 4  # a difference of category or alignment counts as this many doublings of a size


class Operation:
    """Each method takes a problem of this operation."""

    def kind(self, problem: Any) -> tuple[str, str]:
        """An instance is trusted only on the kinds of problem that it was timed on."""
        raise NotImplementedError

    def shape(self, problem: Any, split_by: str) -> object:
        """Problems of one shape are held out together."""
        raise NotImplementedError

    def coordinates(self, problem: Any) -> list[float]:
        """In which problems that run alike lie close. A unit is a doubling."""
        raise NotImplementedError

    def sort_key(self, problem: Any) -> Any:
        raise NotImplementedError

    def is_comparable_with_vendor(self, problem: Any) -> bool:
        return True


class DenseGemm(Operation):
    def kind(self, problem: Problem) -> tuple[str, str]:
        return problem.layout, problem.dtype

    def shape(self, problem: Problem, split_by: str) -> object:
        return problem[3 - len(split_by) : 3]

    def coordinates(self, problem: Problem) -> list[float]:
        numbers = quantities(problem)
        aligned = (vector == FULL_ALIGNMENT for vector in (numbers.vector_inputs, numbers.vector_c))
        traits = [*(side == "r" for side in problem.layout), ITEM_BYTES[problem.dtype], *aligned]
        return [math.log2(size or 1) for size in problem[:4]] + [_UNLIKE * x for x in traits]

    def sort_key(self, problem: Problem) -> Any:
        return *problem[:7], repr(problem[7:])

    def is_comparable_with_vendor(self, problem: Problem) -> bool:
        """On a preshuffled weight, the vendor's time includes copying it back."""
        return not problem.variant.preshuffled


class KeyedOperation(Operation):
    """Work of which only the key is known: a user's kernel, or a table with `key_*` columns."""

    def kind(self, problem: Key) -> tuple[str, str]:
        named = problem.as_dict().items()
        return "", " ".join(f"{name}={value}" for name, value in named if isinstance(value, str))

    def shape(self, problem: Key, split_by: str) -> object:
        return tuple(value for value in problem.values if not isinstance(value, str)) or problem

    def coordinates(self, problem: Key) -> list[float]:
        found: list[float] = []
        for value in problem.values:
            if isinstance(value, str):
                found += 0, _UNLIKE * (2 + crc32(ascii(value).encode()) % 1009)
            else:  # Triton compiles apart for multiples of 16
                found += math.log2(1 + abs(value)), value % 16 == 0
        return found

    def sort_key(self, problem: Key) -> Any:
        return [(isinstance(value, str), value) for value in problem.values]


DENSE, KEYED = DenseGemm(), KeyedOperation()


def operation_of(problem: Problem | Key) -> Operation:
    return KEYED if isinstance(problem, Key) else DENSE


def key_names(problems: Iterable[Problem | Key]) -> tuple[str, ...]:
    """Empty for dense GEMM. Refuses problems of several operations."""
    found = {problem.names if isinstance(problem, Key) else () for problem in problems}
    if len(found) > 1:
        one, other, *_ = (", ".join(names) or "m, n, k" for names in sorted(found))
        raise InputError(f"timings with the keys {one} cannot be joined to those with {other}")
    return found.pop() if found else ()


def problem_from_json(fields: list[Any]) -> Any:
    """The `Problem` or `Key` that `json` wrote as a list."""
    if len(fields) == len(Key._fields):
        return Key.checked(dict(zip(*fields, strict=True)))
    fields[-1] = Variant(*fields[-1])
    return Problem.checked(*fields)
