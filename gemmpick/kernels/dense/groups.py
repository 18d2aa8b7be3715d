"""The groups of problems that reports are broken down by."""

from collections.abc import Callable

from gemmpick.core.dtypes import FULL_ALIGNMENT
from gemmpick.core.problem import Problem
from gemmpick.core.quantities import quantities


def shape_class(problem: Problem) -> str:
    """The first that applies."""
    numbers = quantities(problem)
    if min(numbers.vector_inputs, numbers.vector_c) < FULL_ALIGNMENT:
        return "unaligned"
    if problem.batch > 1:
        return "batched"
    if min(problem.m, problem.n) <= 32:
        return "skinny"
    if problem.k >= 8 * max(problem.m, problem.n):
        return "deep"
    return "small" if problem.flops < 1e9 else "medium" if problem.flops < 1e11 else "large"


GROUPINGS: dict[str, Callable[[Problem], str]] = {
    "layout": lambda problem: problem.layout,
    "dtype": lambda problem: problem.dtype,
    "shape_class": shape_class,
}
