"""Which instances are worth running for a call, under the current settings."""

import logging
from itertools import chain, islice

from gemmpick import kernels
from gemmpick.kernels.binary import Binary
from gemmpick.kernels.plan import Call
from gemmpick.problem import FULL_ALIGNMENT, VENDOR, Gpu, InputError, Instance, Problem, quantities
from gemmpick.runtime import settings
from gemmpick.runtime.request import INTERPRETED
from gemmpick.runtime.settings import warn_once
from gemmpick.runtime.versions import warn_if_stale
from gemmpick.selector import Selector, selector_for
from gemmpick.selector.explain import explain

log = logging.getLogger("gemmpick")

SHORTLIST = 3
_INVARIANT_M = 128  # the one instance for every M is the pick for this M
_ANY_SIZE = 2**30

# Host microseconds of torch's cheapest call, and of the parts of ours, as benchmarks/host_time.py
# prints them: the dispatch with the output's allocation, each launch, scratch memory, and a call
# of cuBLASLt.
_TORCH_US, _CALL_US, _LAUNCH_US, _SCRATCH_US, _LIBRARY_US = 18, 6, 4.5, 1.4, 13.3
# What a pick tends to save, as a share of the roofline time.
_GAIN_UNALIGNED, _GAIN_FP8, _GAIN_OTHERWISE = 1.0, 0.3, 0.03

# What `warm_up` has prepared, by `weight_of` a problem and card.
warmed: dict[tuple[object, ...], set[Binary]] = {}


def weight_of(problem: Problem, gpu: Gpu) -> tuple[object, ...]:
    """What the problems of one layer share, whatever goes in."""
    return problem.n, problem.k, problem.layout, problem.dtype, problem.variant, gpu


def required(problem: Problem, gpu: Gpu) -> tuple[Instance, str] | None:
    """The instance that the settings leave no choice about, and why."""
    if pinned := settings.current.pins.get(problem):
        return checked(pinned, problem, gpu), "pinned"
    if settings.current.batch_invariant:
        return _invariant(problem, gpu), "the same for every M"
    return None


def shortlist(problem: Problem, gpu: Gpu) -> list[Instance]:
    """The selector's first picks, best first."""
    usable = (each for each in _ranking(problem, gpu) if not obstacle(each, problem, gpu))
    return list(islice(usable, SHORTLIST)) or [VENDOR]


def needs_no_compiling(instance: Instance, call: Call, gpu: Gpu) -> bool:
    """Always true for a weight that `warm_up` has not seen: there, compiling is allowed."""
    ready = warmed.get(weight_of(call.problem, gpu))
    return ready is None or ready.issuperset(kernels.binaries(instance, call, gpu))


def pays_for_its_launch(instance: Instance, call: Call, gpu: Gpu) -> bool:
    """Outside a CUDA graph: whether the likely gain covers the host time beyond torch's."""
    planner, problem = kernels.FAMILIES[instance.family].plan, call.problem
    # For a preshuffled weight, torch would first have to make a plain copy.
    if instance == VENDOR or INTERPRETED or problem.variant.preshuffled:
        return True
    host_us = _CALL_US + _LIBRARY_US
    if planner:
        launches, scratch_bytes = planner(instance.params, call, gpu)
        host_us = _CALL_US + _LAUNCH_US * len(launches) + _SCRATCH_US * bool(scratch_bytes)
    numbers = quantities(problem)
    gain = _GAIN_OTHERWISE if problem.variant.scale == "none" else _GAIN_FP8
    if min(numbers.vector_inputs, numbers.vector_c) < FULL_ALIGNMENT:
        gain = _GAIN_UNALIGNED
    return host_us - _TORCH_US <= gain * gpu.roofline_us(problem)


def checked(instance: Instance, problem: Problem, gpu: Gpu) -> Instance:
    if reason := obstacle(instance, problem, gpu):
        raise InputError(f"{instance} cannot run {problem}: {reason}")
    return instance


def obstacle(instance: Instance, problem: Problem, gpu: Gpu) -> str | None:
    if instance.family not in kernels.FAMILIES:
        return "it is not one of gemmpick's kernels"
    if not instance.legality.fits(gpu):
        return f"it needs more than the {gpu.name} has"
    if not instance.legality.admits(problem):
        return "gemmpick.candidates(a, b) lists the instances that can"
    return None


def log_reasons(problem: Problem, gpu: Gpu) -> None:
    if log.isEnabledFor(logging.DEBUG) and (selector := _selector(gpu)):
        names = ", ".join(map(str, shortlist(problem, gpu)))
        path = "; ".join(explain(selector.tables, problem, gpu).path)
        log.debug("%s: the selector ranks %s, because %s", problem, names, path)


def _selector(gpu: Gpu) -> Selector | None:
    selector = settings.current.selector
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


def _ranking(problem: Problem, gpu: Gpu) -> list[Instance]:
    selector = _selector(gpu)
    ranked = selector.ranking(problem, gpu) if selector else []
    return [
        VENDOR if each.family == VENDOR.family else kernels.named().get(each.name, each)
        for each in filter(kernels.is_available, ranked)
    ]


def _invariant(problem: Problem, gpu: Gpu) -> Instance:
    ranking = _ranking(problem._replace(m=_INVARIANT_M, batch=1), gpu)
    others = sorted(kernels.space(), key=_distance_from_middling_tile)
    for instance in chain(ranking, others):
        if _serves_every_m(instance) and not obstacle(instance, problem, gpu):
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
