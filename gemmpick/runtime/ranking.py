"""Which instances are worth running for a problem, under the current settings."""

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

from gemmpick.core.bounded import factors_of
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.operation import AnyProblem
from gemmpick.kernels import operation_of
from gemmpick.runtime import settings
from gemmpick.runtime.ranges import representative
from gemmpick.runtime.selectors import selector_of
from gemmpick.selector import Selector
from gemmpick.serving import why_not_served

SHORTLIST = 3
_INVARIANT_ROWS = 128  # the one instance for every count of rows is the pick for this count
_ANY_SIZE = 2**30


class Ranked(NamedTuple):
    instances: tuple[Instance, ...]  # best first
    reason: str


def required(problem: AnyProblem, gpu: Gpu, named: Instance | None = None) -> Ranked | None:
    """The one instance that the call or the settings demand."""
    if demanded := named or settings.current.pins.get(problem):
        if reason := why_illegal(demanded, problem, gpu):
            raise InputError(f"{demanded} cannot run {problem}: {reason}")
        return Ranked((demanded,), "named" if named else "pinned")
    return _invariant(problem, gpu) if settings.current.batch_invariant else None


def picks(problem: Any, gpu: Gpu, typical: AnyProblem | None = None) -> Ranked:
    """The selector's first picks. `typical` is the problem's representative, where it is known."""
    selector = selector_of(problem.operation, gpu)
    if reason := why_not_served(problem, gpu, selector, or_installed=False):
        return Ranked((VENDOR,), reason)
    if selector and problem in selector.measured:
        return Ranked(_shortlist(selector, problem, gpu), "measured")
    return Ranked(_shortlist(selector, typical or representative(problem), gpu), "picked")


@lru_cache(2**16)
def _shortlist(selector: Selector, problem: AnyProblem, gpu: Gpu) -> tuple[Instance, ...]:
    return tuple(islice(_ranking(selector, problem, gpu), SHORTLIST)) or (VENDOR,)


def _ranking(selector: Selector | None, problem: AnyProblem, gpu: Gpu) -> Iterator[Instance]:
    """The one place that asks a selector. Gives the instances that can run here, best first."""
    space = operation_of(problem).space
    for stored in selector.ranking(problem, gpu) if selector else ():
        is_torch = stored.family == VENDOR.family
        instance = VENDOR if is_torch else space.instance_named(stored.name) or stored
        if not why_illegal(instance, problem, gpu) and space.is_available(instance):
            yield instance


def has_exceptions(typical: Any, gpu: Gpu) -> bool:
    """Whether a problem in this one's range is pinned, or has a measured winner."""
    pinned = map(representative, settings.current.pins)
    selector = selector_of(typical.operation, gpu)
    return typical in pinned or typical in _measured_ranges(selector, typical.kind, gpu)


@lru_cache(64)
def _measured_ranges(selector: Selector | None, kind: object, gpu: Gpu) -> set[AnyProblem]:
    measured = (each for each in (selector.measured if selector else ()) if each.kind == kind)
    return {representative(each) for each in measured if not why_not_served(each, gpu, selector)}


def why_illegal(instance: Instance, problem: AnyProblem, gpu: Gpu) -> str | None:
    operation, legality = operation_of(problem), instance.legality
    if instance.family not in operation.space.families:
        return f"it is not a kernel of {operation.name}"
    if not legality.fits(gpu):
        return f"it needs more than the {gpu.name} has"
    if legality.admits(problem):
        return None
    limits = [
        f"{name} from {least} to {most}"
        for name, least, most in legality.bounds
        if not least <= problem.quantity(name) <= most
    ]
    return f"it runs only {', '.join(limits)}" if limits else "it runs other dtypes or layouts"


def _invariant(problem: Any, gpu: Gpu) -> Ranked:
    """The same instance for every count of rows and every size of batch."""
    operation = operation_of(problem)
    sizes = {operation.rows: _INVARIANT_ROWS} | dict.fromkeys({"batch"} & {*problem.numbers}, 1)
    ranked = _invariant_picks(selector_of(operation.name, gpu), problem.resized(**sizes), gpu)
    for instance in chain(ranked, _invariant_instances(operation)):
        if not why_illegal(instance, problem, gpu):
            return Ranked((instance,), "the same for every M")
    return Ranked((VENDOR,), f"no batch-invariant instance runs it on the {gpu.name}")


@lru_cache(1024)
def _invariant_picks(selector: Selector | None, typical: AnyProblem, gpu: Gpu) -> list[Instance]:
    rows = operation_of(typical).rows
    return [each for each in _ranking(selector, typical, gpu) if _is_invariant(each, rows)]


@cache
def _invariant_instances(operation: Any) -> list[Instance]:
    """For a problem that no pick serves. Those with a middling tile come first."""
    instances = filter(operation.space.is_available, operation.space.instances())
    sides = "block_m", "block_n", "block_k"
    return sorted(
        (each for each in instances if _is_invariant(each, operation.rows)),
        key=lambda each: sum(abs(each.params.get(side, 0) - 64) for side in sides),
    )


def _is_invariant(instance: Instance, rows: str) -> bool:
    """It must run any count of rows. torch changes its kernel with them, and split-K its sums."""
    is_unbounded = all(
        least <= 1 and most >= _ANY_SIZE
        for name, least, most in instance.legality.bounds
        if {rows, "outputs"} & set(chain(*factors_of(name)))
    )
    return is_unbounded and instance != VENDOR and "split_k" not in instance.params
