"""Which instances are worth running for a problem, under the current settings."""

import logging
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.problem import Problem
from gemmpick.kernels.binary import Binary
from gemmpick.kernels.card import describe
from gemmpick.kernels.dense import families
from gemmpick.kernels.launch import INTERPRETED
from gemmpick.runtime import hook, settings
from gemmpick.runtime.notices import log, warn_once
from gemmpick.runtime.product import Product
from gemmpick.runtime.versions import warn_if_stale
from gemmpick.selector import Selector, selector_for
from gemmpick.selector.cards import H100
from gemmpick.selector.explain import explain

SHORTLIST = 3
_INVARIANT_M = 128  # the one instance for every M is the pick for this M
_ANY_SIZE = 2**30

# What `warm_up` has prepared, by `weight_of` a problem and card.
warmed: dict[tuple[object, ...], set[Binary]] = {}


def card_of(device: int) -> Gpu:
    return H100 if INTERPRETED else describe(device)


def weight_of(problem: Problem, gpu: Gpu) -> tuple[object, ...]:
    """What the problems of one layer share, whatever goes in."""
    return problem.n, problem.k, problem.layout, problem.dtype, problem.variant, gpu


def representative(problem: Problem) -> Problem:
    """The problem that is picked for in place of this one: the last of its range of sizes."""
    m, n, k, batch = hook.module().representative(Product.of(problem)).sizes
    return problem._replace(m=m, n=n, k=k, batch=batch)


def required(problem: Problem, gpu: Gpu) -> tuple[Instance, str] | None:
    """The instance that the settings leave no choice about, and why."""
    if pinned := settings.current.pins.get(problem):
        return checked(pinned, problem, gpu), "pinned"
    if settings.current.batch_invariant:
        return _invariant(problem, gpu), "the same for every M"
    return None


def shortlist(problem: Problem, gpu: Gpu) -> tuple[Instance, ...]:
    """The selector's first picks, best first."""
    return _shortlist(selector_of(gpu), problem, gpu)


@lru_cache(2**16)
def _shortlist(selector: Selector | None, problem: Problem, gpu: Gpu) -> tuple[Instance, ...]:
    ranking = _ranking(selector, problem, gpu)
    usable = (each for each in ranking if not obstacle(each, problem, gpu))
    return tuple(islice(usable, SHORTLIST)) or (VENDOR,)


def is_measured(problem: Problem, gpu: Gpu) -> bool:
    return (selector := selector_of(gpu)) is not None and problem in selector.measured


def has_exceptions(typical: Problem, gpu: Gpu) -> bool:
    """Whether a problem in this one's range is pinned, or has a measured winner."""
    pinned = map(representative, settings.current.pins)
    return typical in pinned or typical in _measured_ranges(selector_of(gpu), *typical[4:6])


@lru_cache(64)
def _measured_ranges(selector: Selector | None, layout: str, dtype: str) -> set[Problem]:
    measured = selector.measured if selector else ()
    return {
        representative(each) for each in measured if each[4:6] == (layout, dtype) and each.k > 1
    }


def checked(instance: Instance, problem: Problem, gpu: Gpu) -> Instance:
    if reason := obstacle(instance, problem, gpu):
        raise InputError(f"{instance} cannot run {problem}: {reason}")
    return instance


def obstacle(instance: Instance, problem: Problem, gpu: Gpu) -> str | None:
    if instance.family not in families.FAMILIES:
        return "it is not one of gemmpick's kernels"
    if not instance.legality.fits(gpu):
        return f"it needs more than the {gpu.name} has"
    if not instance.legality.admits(problem):
        return "gemmpick.candidates(a, b) lists the instances that can"
    return None


def log_reasons(problem: Problem, gpu: Gpu) -> None:
    if log.isEnabledFor(logging.DEBUG) and (selector := selector_of(gpu)):
        names = ", ".join(map(str, shortlist(problem, gpu)))
        path = "; ".join(explain(selector.tables, problem, gpu).path)
        log.debug("%s: the selector ranks %s, because %s", problem, names, path)


def selector_of(gpu: Gpu) -> Selector | None:
    return _serving(settings.current.selector, gpu)


@lru_cache(16)
def _serving(selector: Selector | None, gpu: Gpu) -> Selector | None:
    if selector is None:
        # Interpreted kernels are for tests, which name their instance or their selector.
        selector = None if INTERPRETED else selector_for(gpu)
    else:
        try:
            selector.matching(gpu)
        except LookupError as reason:
            warn_once(f"{reason}, so torch's kernels run")
            return None
    if selector:
        warn_if_stale(selector)
    return selector


def _ranking(selector: Selector | None, problem: Problem, gpu: Gpu) -> Iterator[Instance]:
    for each in filter(families.is_available, selector.ranking(problem, gpu) if selector else ()):
        yield VENDOR if each.family == VENDOR.family else families.named().get(each.name, each)


@lru_cache(1024)
def _invariant_order(selector: Selector | None, problem: Problem, gpu: Gpu) -> list[Instance]:
    others = sorted(families.space(), key=_distance_from_middling_tile)
    return list(filter(_serves_every_m, chain(_ranking(selector, problem, gpu), others)))


def _invariant(problem: Problem, gpu: Gpu) -> Instance:
    typical = problem._replace(m=_INVARIANT_M, batch=1)
    for instance in _invariant_order(selector_of(gpu), typical, gpu):
        if not obstacle(instance, problem, gpu):
            return instance
    raise InputError(f"no batch-invariant instance can run {problem} on the {gpu.name}")


def _distance_from_middling_tile(instance: Instance) -> int:
    params = instance.params
    return sum(abs(params.get(side, 0) - 64) for side in ("block_m", "block_n", "block_k"))


def _serves_every_m(instance: Instance) -> bool:
    """The vendor changes kernel with M, and split-K the order of its sums."""
    bounds = [bound for bound in instance.legality.bounds if bound[0] in ("m", "outputs")]
    unbounded = all(least <= 1 and most >= _ANY_SIZE for _, least, most in bounds)
    return unbounded and instance != VENDOR and "split_k" not in instance.params
