"""Which instances are worth running for a problem, under the current settings."""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from itertools import islice
from typing import Any, NamedTuple

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.operation import AnyProblem
from gemmpick.kernels import operation_of
from gemmpick.runtime import invariance, library, settings
from gemmpick.runtime.library import is_library
from gemmpick.runtime.notices import warn_once
from gemmpick.runtime.ranges import representative
from gemmpick.runtime.selectors import selector_of
from gemmpick.selector import Selector
from gemmpick.serving import is_worth_a_swap, stays_with_vendor, why_not_served

SHORTLIST = 3
_USUAL_DEPTH = 32  # of a ranking. The whole of one takes longer, and is seldom needed.

Condition = Callable[[Instance, Any], bool]  # on an instance and a problem
_stays_with_vendor = lru_cache(2**16)(stays_with_vendor)


class Ranked(NamedTuple):
    instances: tuple[Instance, ...]  # best first
    reason: str


def required(
    problem: AnyProblem, gpu: Gpu, named: Instance | None = None, typical: AnyProblem | None = None
) -> Ranked | None:
    """The instances that the call or the settings demand. `typical` is as for `picks`."""
    is_invariant = settings.current.batch_invariant and invariance.has_class(problem)
    if demanded := named or settings.current.pins.get(problem):
        if reason := why_illegal(demanded, problem, gpu):
            raise InputError(f"{demanded} cannot run {problem}: {reason}")
        if is_invariant and not (named or invariance.is_member(demanded, problem)):
            warn_once(f"{problem} is not batch-invariant, because it is pinned to {demanded}")
        return Ranked((demanded,), "named" if named else "pinned")
    return _invariant(problem, gpu, typical) if is_invariant else None


def picks(problem: Any, gpu: Gpu, device: int, typical: AnyProblem | None = None) -> Ranked:
    """The selector's first picks. `typical` is the problem's representative, where it is known."""
    selector = selector_of(problem.operation, gpu)
    if reason := why_not_served(problem, gpu, selector, or_installed=False):
        return Ranked((VENDOR,), reason)
    asked, reason = question(selector, problem, typical)
    if len(parts := operation_of(problem).parts_of_layer(asked)) == 1:
        baseline = library.baseline(asked, device)
        instances = _shortlist(selector, asked, gpu, baseline)
        if settings.current.in_engine and instances and is_library(instances[0]):
            instances = instances if _is_sure(selector, asked, gpu, baseline, instances[0]) else ()
    elif _stays_with_vendor(parts[0], gpu, selector):
        instances = ()
    else:
        instances = _shortlist(selector, asked, gpu, only=_is_not_torch)
    return Ranked(instances or (VENDOR,), reason)


@lru_cache(2**16)
def _is_sure(
    selector: Selector, problem: Any, gpu: Gpu, baseline: Instance | None, pick: Instance
) -> bool:
    """Whether an engine takes this pick of cuBLASLt's. torch's own kernel cannot lose."""
    if (baseline and baseline.name == pick.name) or problem in selector.measured:
        return True
    times = selector.predicted_us(problem, [VENDOR, pick], gpu, baseline)
    return not times or is_worth_a_swap(problem, pick, *times)


def triton_picks(problem: Any, gpu: Gpu) -> tuple[Instance, ...]:
    """With no card to ask, any of torch's and cuBLASLt's kernels may come before these, or none."""
    selector = selector_of(problem.operation, gpu)
    if why_not_served(problem, gpu, selector, or_installed=False):
        return ()
    return _shortlist(selector, question(selector, problem)[0], gpu, only=_is_triton)


def question(
    selector: Selector | None, problem: AnyProblem, typical: AnyProblem | None = None
) -> tuple[AnyProblem, str]:
    """The problem that the selector is asked about, and the reason that its pick is given."""
    if selector and problem in selector.measured:
        return problem, "measured"
    return typical or representative(problem), "picked"


@lru_cache(2**16)
def _shortlist(
    selector: Selector,
    problem: AnyProblem,
    gpu: Gpu,
    baseline: Instance | None = None,
    only: Condition | None = None,
) -> tuple[Instance, ...]:
    """Where the first are all cuBLASLt's, the best other one follows, as none of them may load."""
    space, found = operation_of(problem).space, list[Instance]()
    for stored in _ranking(selector, problem, gpu, baseline):
        if len(found) == SHORTLIST and is_library(stored):
            continue
        is_torch = stored.family == VENDOR.family
        instance = VENDOR if is_torch else space.instance_named(stored.name) or stored
        if (only and not only(instance, problem)) or why_illegal(instance, problem, gpu):
            continue
        if is_library(instance) or space.is_available(instance):  # `coverage` tells what is missing
            found.append(instance)
        if len(found) >= SHORTLIST and not all(map(is_library, found)):
            break
    return tuple(found)


def _ranking(
    selector: Selector, problem: AnyProblem, gpu: Gpu, baseline: Instance | None
) -> Iterator[Instance]:
    """The one place that asks a selector."""
    yield from (first := selector.ranking(problem, gpu, _USUAL_DEPTH, baseline))
    if len(first) == _USUAL_DEPTH:
        yield from selector.ranking(problem, gpu, None, baseline)[_USUAL_DEPTH:]


def _is_triton(instance: Instance, _: object = None) -> bool:
    return instance.family != VENDOR.family and not is_library(instance)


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


def without_torch(problem: Any, gpu: Gpu, typical: AnyProblem) -> tuple[Instance, ...]:
    """The first picks but for torch, and last one that is sure to admit the problem."""
    return _best_and_general(problem, gpu, typical, _is_not_torch)


def _is_not_torch(instance: Instance, _: object) -> bool:
    return instance.family != VENDOR.family


def _invariant(problem: Any, gpu: Gpu, typical: AnyProblem | None) -> Ranked:
    if instances := _best_and_general(problem, gpu, typical, invariance.is_member):
        return Ranked(instances, "the same for every M")
    return Ranked((VENDOR,), f"no batch-invariant instance runs it on the {gpu.name}")


def _best_and_general(
    problem: Any, gpu: Gpu, typical: AnyProblem | None, only: Condition
) -> tuple[Instance, ...]:
    """The fastest instances that meet the condition, and last one that needs no selector."""
    selector, best = selector_of(problem.operation, gpu), tuple[Instance, ...]()
    if not why_not_served(problem, gpu, selector, or_installed=False):
        asked, _ = question(selector, problem, typical)
        best = _shortlist(selector, asked, gpu, only=only)
    general = (
        each
        for each in _middling_first(operation_of(problem))
        if only(each, problem) and not why_illegal(each, problem, gpu)
    )
    return tuple(dict.fromkeys((*best, *islice(general, 1))))


@cache
def _middling_first(operation: Any) -> list[Instance]:
    sides = "block_m", "block_n", "block_k"
    instances = filter(_is_triton, operation.space.instances())
    return sorted(
        filter(operation.space.is_available, instances),
        key=lambda each: sum(abs(each.params[side] - 64) for side in sides),
    )
