"""Compiling, for each layer that has run, what it will need at any smaller count of tokens."""

from collections import defaultdict
from typing import Any

import torch

from gemmpick.core.key import DENSE
from gemmpick.kernels import operation_of
from gemmpick.kernels.backends import binary
from gemmpick.kernels.common.call import Slot
from gemmpick.kernels.vllm.problems import MIXED, ROW, SCALED, TENSOR
from gemmpick.runtime import coverage, hook, warming
from gemmpick.runtime.ranges import weight_of, with_rows

Layer = tuple[Any, Any, int]  # a problem with no rows, its form, and the most rows that it has had


def warm_seen(device: torch.device, done: set[Layer]) -> set[Layer]:
    """Gives the layers that are warm now."""
    new, forms = (layers := _seen()) - done, defaultdict(set)
    for weight, form, _ in layers:
        forms[weight_of(weight)].add(form)
    with binary.in_own_folder():
        for most_rows in {rows for *_, rows in new}:
            weights = {weight for weight, _, rows in new if rows == most_rows}
            warming.warm(device, weights, most_rows, forms=forms)
    return layers


def _seen() -> set[Layer]:
    """Each has the form of its largest call, which decides the same binaries as any other's."""
    calls: list[Any] = [(row.problem, None) for row in coverage() if row.problem.operation == DENSE]
    calls += [(problem, form) for problem, _, form, *_ in hook.decided_in_python]
    # For one token, a scale for each token is one for the tensor, and the other way round.
    calls += [
        (problem.resized(m=1, scale=TENSOR if form.single_scale == Slot.SCALE_B else ROW), form)
        for problem, form in calls
        if problem.operation == SCALED and MIXED in problem.values
    ]
    largest: dict[tuple[Any, Any], Layer] = {}
    for problem, form in sorted(calls, key=lambda call: _rows(call[0])):
        weight = with_rows(problem, 0)
        # A block-scaled layer's form has strides that follow the rows, and decide no binary.
        kind = None if hasattr(form, "scale_a") else form
        largest[weight, kind] = weight, form, _rows(problem)
    return set(largest.values())


def _rows(problem: Any) -> int:
    return problem.sizes_by_name[operation_of(problem).rows]
