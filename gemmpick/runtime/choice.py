"""Which instances are worth running for a problem, under the current settings."""

import logging
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.key import Key, factors_of
from gemmpick.core.operation import AnyProblem
from gemmpick.core.problem import Problem
from gemmpick.kernels import DENSE, operation_of
from gemmpick.kernels.backends.binary import Binary
from gemmpick.kernels.backends.plan import INTERPRETED
from gemmpick.kernels.card import describe
from gemmpick.kernels.dense import families
from gemmpick.runtime import hook, settings
from gemmpick.runtime.hook.product import Product
from gemmpick.runtime.notices import log, warn_once
from gemmpick.runtime.versions import warn_if_stale
from gemmpick.selector import Selector, installed, selector_for
from gemmpick.selector.cards import H100, best_match
from gemmpick.selector.explain import explain

SHORTLIST = 3
_INVARIANT_M = 128  # the one instance for every M is the pick for this M
_ANY_SIZE = 2**30
_ROW_COUNTS = "m", "rows", "tokens"  # the names that a key may give to the size of its input

# What `warm_up` has prepared, by `weight_of` a problem and card.
warmed: dict[tuple[object, ...], set[Binary]] = {}


def card_of(device: int) -> Gpu:
    return H100 if INTERPRETED else describe(device)


def rows_of(key: Key) -> int:
    return next(int(value) for name, value in key.as_dict().items() if name in _ROW_COUNTS)


def with_rows(problem: Any, rows: int) -> Any:
    if not isinstance(problem, Key):
        return problem._replace(m=rows)
    named = problem.as_dict().items()
    return problem._replace(values=tuple(rows if name in _ROW_COUNTS else x for name, x in named))


def weight_of(problem: AnyProblem, gpu: Gpu) -> tuple[object, ...]:
    """What the problems of one layer share, whatever goes in."""
    if isinstance(problem, Key):
        return with_rows(problem, 0), gpu
    return problem.n, problem.k, problem.layout, problem.dtype, problem.variant, gpu


def representative(problem: Any) -> Any:
    """The problem that is picked for in place of this one: the last of its range of sizes."""
    if isinstance(problem, Key):
        return with_rows(problem, representative(Problem(rows_of(problem), 16, 16)).m)
    m, n, k, batch = hook.module().representative(Product.of(problem)).sizes
    return problem._replace(m=m, n=n, k=k, batch=batch)


def required(problem: AnyProblem, gpu: Gpu) -> tuple[Instance, str] | None:
    """The instance that the settings leave no choice about, and why."""
    if pinned := settings.current.pins.get(problem):
        return checked(pinned, problem, gpu), "pinned"
    if settings.current.batch_invariant:
        return _invariant(problem, gpu), "the same for every M"
    return None


def shortlist(problem: AnyProblem, gpu: Gpu) -> tuple[Instance, ...]:
    """The selector's first picks, best first."""
    return _shortlist(_selector_for(problem, gpu), problem, gpu)


@lru_cache(2**16)
def _shortlist(selector: Selector | None, problem: AnyProblem, gpu: Gpu) -> tuple[Instance, ...]:
    ranking = _ranking(selector, problem, gpu)
    usable = (each for each in ranking if not obstacle(each, problem, gpu))
    return tuple(islice(usable, SHORTLIST)) or (VENDOR,)


def is_measured(problem: AnyProblem, gpu: Gpu) -> bool:
    return (selector := _selector_for(problem, gpu)) is not None and problem in selector.measured


def has_exceptions(typical: Problem, gpu: Gpu) -> bool:
    """Whether a problem in this one's range is pinned, or has a measured winner."""
    pinned = map(representative, settings.current.pins)
    return typical in pinned or typical in _measured_ranges(selector_of(gpu), *typical.kind)


@lru_cache(64)
def _measured_ranges(selector: Selector | None, layout: str, dtype: str) -> set[Problem]:
    measured = selector.measured if selector else ()
    return {
        representative(each) for each in measured if each.kind == (layout, dtype) and each.k > 1
    }


def checked(instance: Instance, problem: AnyProblem, gpu: Gpu) -> Instance:
    if reason := obstacle(instance, problem, gpu):
        raise InputError(f"{instance} cannot run {problem}: {reason}")
    return instance


def obstacle(instance: Instance, problem: AnyProblem, gpu: Gpu) -> str | None:
    if isinstance(problem, Key):
        name = operation_of(problem).name
        if instance != VENDOR and instance.name not in settings.instances_of(name):
            return f"it is not a kernel of {name}"
    elif instance.family not in families.FAMILIES:
        return "it is not one of gemmpick's kernels"
    if not instance.legality.fits(gpu):
        return f"it needs more than the {gpu.name} has"
    if not instance.legality.admits(problem):
        if isinstance(problem, Key):
            return f"it runs {_limits(instance, problem)}"
        return "gemmpick.candidates(a, b) lists the instances that can"
    return None


def _limits(instance: Instance, key: Key) -> str:
    broken = (x for x in instance.legality.bounds if not x[1] <= key.quantity(x[0]) <= x[2])
    limits = ", ".join(f"{name} from {least} to {most}" for name, least, most in broken)
    return f"only {limits}" if limits else "other dtypes or forms"


def log_reasons(problem: Problem, gpu: Gpu) -> None:
    if log.isEnabledFor(logging.DEBUG) and (selector := selector_of(gpu)):
        names = ", ".join(map(str, shortlist(problem, gpu)))
        path = "; ".join(explain(selector.tables, problem, gpu).path)
        log.debug("%s: the selector ranks %s, because %s", problem, names, path)


def selector_of(gpu: Gpu, operation: str = DENSE) -> Selector | None:
    return _serving(settings.current.selectors.get(operation), gpu, operation)


def _selector_for(problem: AnyProblem, gpu: Gpu) -> Selector | None:
    return selector_of(gpu, operation_of(problem).name)


@lru_cache(64)
def _serving(selector: Selector | None, gpu: Gpu, operation: str) -> Selector | None:
    if selector is None:
        # Interpreted kernels are for tests, which name their instance or their selector.
        if not INTERPRETED:
            find = selector_for if operation == DENSE else installed.of_operation(operation).serving
            selector = find(gpu)
    elif operation != DENSE:
        if not best_match(gpu, [selector.file.gpu]):
            warn_once(f"the selector of {operation} is not for the {gpu.name}, so torch runs it")
            return None
    else:
        try:
            selector.matching(gpu)
        except LookupError as reason:
            warn_once(f"{reason}, so torch's kernels run")
            return None
    if selector:
        warn_if_stale(selector, operation)
    return selector


def _ranking(selector: Selector | None, problem: Any, gpu: Gpu) -> Iterator[Instance]:
    operation = operation_of(problem)
    own = settings.instances_of(operation.name)
    for each in selector.ranking(problem, gpu) if selector else ():
        if operation.space.is_available(each):
            yield VENDOR if each.family == VENDOR.family else own.get(each.name, each)


@lru_cache(1024)
def _invariant_order(selector: Selector | None, problem: AnyProblem, gpu: Gpu) -> list[Instance]:
    others = sorted(operation_of(problem).space.instances(), key=_distance_from_middling_tile)
    return list(filter(_serves_every_m, chain(_ranking(selector, problem, gpu), others)))


def _invariant(problem: AnyProblem, gpu: Gpu) -> Instance:
    unbatched = problem if isinstance(problem, Key) else problem._replace(batch=1)
    typical = with_rows(unbatched, _INVARIANT_M)
    for instance in _invariant_order(_selector_for(problem, gpu), typical, gpu):
        if not obstacle(instance, problem, gpu):
            return instance
    raise InputError(f"no batch-invariant instance can run {problem} on the {gpu.name}")


def _distance_from_middling_tile(instance: Instance) -> int:
    params = instance.params
    return sum(abs(params.get(side, 0) - 64) for side in ("block_m", "block_n", "block_k"))


def _serves_every_m(instance: Instance) -> bool:
    """The vendor changes kernel with M, and split-K the order of its sums."""
    of_rows = {*_ROW_COUNTS, "outputs"}
    bounds = [x for x in instance.legality.bounds if of_rows & set(chain(*factors_of(x[0])))]
    unbounded = all(least <= 1 and most >= _ANY_SIZE for _, least, most in bounds)
    return unbounded and instance != VENDOR and "split_k" not in instance.params
