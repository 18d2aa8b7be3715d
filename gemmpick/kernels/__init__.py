"""The operations, a folder each, and the code that compiles and launches their kernels."""

from functools import cache
from importlib import import_module
from typing import Any

from gemmpick.core.errors import InputError
from gemmpick.core.key import DENSE as DENSE
from gemmpick.core.operation import AnyProblem, BuiltInOperation, Operation

# The folder of each operation, by its name.
OPERATIONS = {
    DENSE: "dense",
    "grouped_mm": "grouped",
    "grouped_gradient": "grouped_gradient",
    "experts": "experts",
    "experts_training": "experts_training",
    "low_rank_update": "low_rank_update",
    "block_scaled_mm": "block_scaled",
    "vllm_scaled_mm": "vllm.scaled",
    "vllm_block_scaled_mm": "vllm.block_scaled",
    "vllm_experts": "vllm.experts",
}
_KNOWN_BY_KEY_ALONE = Operation()


@cache
def operation_named(name: str) -> BuiltInOperation:
    if name not in OPERATIONS:
        raise InputError(f"unknown operation {name!r}: use one of {', '.join(OPERATIONS)}")
    return import_module(f"{__name__}.{OPERATIONS[name]}.operation").OPERATION


def operation_of(problem: AnyProblem) -> Any:
    """A `BuiltInOperation` where gemmpick has kernels for the problem, or else an `Operation`."""
    name = problem.operation
    return operation_named(name) if name in OPERATIONS else _KNOWN_BY_KEY_ALONE


def operation_in(selector_file: Any) -> str | None:
    """The name of the operation that it picks for. None for a user's kernel or table."""
    if not selector_file.keys:
        return DENSE
    kinds = (kind for each in selector_file.instances for kind in each.legality.kinds or ())
    words = {word for _, kind in kinds for word in kind.split()}
    return next((name for name in OPERATIONS if f"operation={name}" in words), None)


def shape_of(problem: AnyProblem) -> object:
    return operation_of(problem).shape(problem)
