"""Sizes that follow a program's input are grouped into ranges, and a range gets one pick."""

from typing import Any

from gemmpick.core.key import DENSE
from gemmpick.core.problem import Problem
from gemmpick.kernels import operation_of
from gemmpick.runtime import hook
from gemmpick.runtime.hook.product import Product


def representative(problem: Any) -> Any:
    """The problem that is picked for in place of this one: the last of its range."""
    if problem.operation != DENSE:
        rows = problem.sizes_by_name[operation_of(problem).rows]
        return with_rows(problem, end_of_range(rows))
    m, n, k, batch = hook.module().representative(Product.of(problem)).sizes
    return problem.resized(m=m, n=n, k=k, batch=batch)


def end_of_range(rows: int) -> int:
    return representative(Problem(rows, 16, 16)).m


def with_rows(problem: Any, rows: int) -> Any:
    return problem.resized(**{operation_of(problem).rows: rows})


def weight_of(problem: Any) -> object:
    """What the problems of one layer share, whatever goes into it."""
    if problem.operation != DENSE:
        return with_rows(problem, 0)
    return problem.n, problem.k, problem.layout, problem.dtype, problem.variant
