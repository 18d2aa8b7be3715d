"""Picking as the runtime does: with torch's kernel known, and from what can run here."""

from typing import Protocol

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.operation import AnyProblem
from gemmpick.kernels import operation_of
from gemmpick.selector.picking import Selector

_USUALLY_ENOUGH = 3


class Library(Protocol):
    """The vendor's library, as it is loaded on the card that is timed."""

    def baseline(self, problem: AnyProblem) -> Instance | None: ...

    def library_has(self, instance: Instance, problem: AnyProblem) -> bool: ...


def first_that_runs(
    selector: Selector, problem: AnyProblem, gpu: Gpu, library: Library
) -> Instance:
    space, baseline = operation_of(problem).space, library.baseline(problem)
    for top in (_USUALLY_ENOUGH, None):
        for instance in filter(space.is_available, selector.ranking(problem, gpu, top, baseline)):
            if not space.is_sampled(instance) or library.library_has(instance, problem):
                return instance
    return VENDOR
