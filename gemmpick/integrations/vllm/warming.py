"""Compiling, for each layer that has run, what it will need at any smaller count of tokens."""

from typing import Any

import torch

from gemmpick.core.key import DENSE
from gemmpick.kernels import operation_of
from gemmpick.kernels.backends import binary
from gemmpick.kernels.backends.plan import INTERPRETED
from gemmpick.runtime import coverage, hook, ranking, warming
from gemmpick.runtime.ranges import with_rows
from gemmpick.runtime.selectors import card_of

Layer = tuple[Any, Any, int]  # a problem with no rows, its form, and the most rows that it has had


def warm_seen(device: torch.device, done: set[Layer]) -> set[Layer]:
    """Gives the layers that are warm now."""
    index = -1 if INTERPRETED else device.index
    gpu, layers, binaries = card_of(index), _seen(), set()
    with binary.in_own_folder():
        for weight, form, most_rows in layers - done:
            if weight.operation == DENSE:
                continue
            for problem in warming.at_every_m([weight], most_rows):
                ranked = ranking.required(problem, gpu) or ranking.picks(problem, gpu, index)
                legal = [each for each in ranked.instances if each.legality.admits(problem)]
                for instance in legal[:1]:
                    plan = operation_of(problem).space.plan(instance, problem, gpu, form)
                    binaries.update(plan.binaries(gpu))
        if not INTERPRETED:
            warming.compile_all(binaries)
        dense = [(x, rows) for x, _, rows in layers - done if x.operation == DENSE]
        for most_rows in {rows for _, rows in dense}:
            weights = [weight for weight, rows in dense if rows == most_rows]
            warming.warm(device, weights, most_rows, prepares_launches=False)
    return layers


def _seen() -> set[Layer]:
    """Each has the form of its largest call, which decides the same binaries as any other's."""
    calls: list[Any] = [(row.problem, None) for row in coverage() if row.problem.operation == DENSE]
    calls += [(problem, form) for problem, _, form, *_ in hook.decided_in_python]
    largest: dict[tuple[Any, Any], Layer] = {}
    for problem, form in sorted(calls, key=lambda call: _rows(call[0])):
        weight = with_rows(problem, 0)
        # A block-scaled layer's form has strides that follow the rows, and decide no binary.
        kind = None if hasattr(form, "scale_a") else form
        largest[weight, kind] = weight, form, _rows(problem)
    return set(largest.values())


def _rows(problem: Any) -> int:
    return problem.sizes_by_name[operation_of(problem).rows]
