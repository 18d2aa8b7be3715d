"""Deciding, when the hook first sees a product, which kernel runs it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from triton.testing import do_bench

from gemmpick.core.errors import InputError, UnavailableError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.operation import AnyProblem
from gemmpick.core.problem import Problem
from gemmpick.kernels.backends.plan import INTERPRETED
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.dense import families
from gemmpick.kernels.dense.launch import prepared, runner
from gemmpick.kernels.dense.operands import operands_for
from gemmpick.kernels.dense.operation import vendor_refusal
from gemmpick.runtime import choice, self_check, settings
from gemmpick.runtime.hook import DEVICE, Decision, Lasts
from gemmpick.runtime.hook.product import FUNCTION, SHIFTED_BIAS, Product
from gemmpick.runtime.notices import log, report_failure, warn_once

Work = Callable[[], object]

_fastest: dict[tuple[AnyProblem, Gpu, tuple[Instance, ...]], Instance] = {}
_failed: set[tuple[object, ...]] = set()  # an instance and a weight, which are not tried again


def decide(product: Product, typical_sizes: tuple[int, ...], calls: int) -> Decision:
    """On the product's device. `calls` is 0 when warming up."""
    problem, named = product.problem, settings.named_by.get(product.caller)
    m, n, k, batch = typical_sizes
    typical = problem._replace(m=m, n=n, k=k, batch=batch)
    if named == VENDOR:
        decision = Decision(None, "named")
    elif reason := obstacle(product, problem):
        if named:
            raise InputError(f"{named} cannot run these tensors: {reason}")
        if settings.current.batch_invariant:
            warn_once(f"a product goes to torch and is not batch-invariant: {reason}", "bits")
        decision = Decision(None, reason, Lasts.RANGE)
    elif named:
        decision = _named(named, product, problem)
    else:
        decision = _picked(product, problem, typical)
    if calls:
        log.info("%s: %s (%s)", problem, decision.instance or VENDOR, decision.reason)
        choice.log_reasons(typical, choice.card_of(product.device))
    return decision


def obstacle(product: Product, problem: Problem) -> str | None:
    """Why only torch can run it."""
    if product.obstacle:
        return product.obstacle
    if not product.has_known_dtypes or (INTERPRETED and product.dtype == "bfloat16"):
        return f"there are no kernels for {product.dtype} here"
    scale, out_dtype = problem.variant.scale, problem.variant.out_dtype
    # Whether torch takes these depends on its version, and a switch must not hide its error.
    is_rare = scale == "row" or (problem.bias and out_dtype == "float32")
    if product.caller < FUNCTION and scale != "none" and out_dtype != "bfloat16" and is_rare:
        return f"only gemmpick.scaled_mm picks for such a {problem.out_dtype} output"
    return vendor_refusal(problem)


def _named(instance: Instance, product: Product, problem: Problem) -> Decision:
    gpu = choice.card_of(product.device)
    choice.checked(instance, problem, gpu)
    if not families.is_available(instance):
        warn_once("cuBLASLt's instances need nvmath-python, so torch runs")
    if not _is_usable(instance, product):
        return Decision(None, f"{instance} needs nvmath-python and an aligned bias")
    call = Call.of(problem, product.strides)
    return unless_trusted(product.device, gpu) or Decision(
        instance, "named", launch=prepared(instance, call, gpu, product.device)
    )


def _picked(product: Product, problem: Problem, typical: Problem) -> Decision:
    gpu = choice.card_of(product.device)
    ranked: tuple[Instance, ...]
    if demand := choice.required(problem, gpu):
        ranked, reason, allowed = demand[:1], demand[1], None
    else:
        ranked, reason = _ranked(product, problem, typical, gpu)
        allowed = choice.warmed.get(choice.weight_of(problem, gpu))
    is_timed = settings.current.time_picks and len(ranked) > 1
    if ranked[0] == VENDOR and not is_timed:
        is_general = not (demand or choice.has_exceptions(typical, gpu))
        return Decision(None, reason, Lasts.RANGE if is_general else Lasts.PRODUCT)
    if declined := unless_trusted(product.device, gpu):
        return declined
    call = Call.of(problem, product.strides)

    def bind(instance: Instance) -> object:
        if not (instance.legality.admits(problem) and _is_usable(instance, product)):
            return f"{instance} cannot run it"
        return prepared(instance, call, gpu, product.device, allowed)

    def works(instances: tuple[Instance, ...]) -> list[Work]:
        operands = operands_for(call, lambda _, n, dtype: torch.ones(n, dtype=dtype, device=DEVICE))
        return [partial(runner(each, call, gpu), operands) for each in instances]

    return first_that_loads(ranked, reason, problem, gpu, bind, works)


def first_that_loads(
    ranked: tuple[Instance, ...],
    reason: str,
    problem: AnyProblem,
    gpu: Gpu,
    bind: Callable[[Instance], object],
    works: Callable[[tuple[Instance, ...]], list[Work]],
) -> Decision:
    """Or under `time_picks` the fastest of those that load, by timing their `works`.

    `bind` gives a launch, or why there is none, or None for a kernel that `warm_up` left out.
    """
    ready = []
    for instance in ranked:
        if instance == VENDOR:
            ready.append(Decision(None, reason))
        elif not isinstance(launch := _launch(instance, problem, gpu, bind), str):
            ready.append(Decision(instance, reason, Lasts.PRODUCT, launch))
        elif not ready:
            reason = launch
        if ready and not settings.current.time_picks:
            break
    if len(ready) > 1:
        return _timed(ready, problem, gpu, works)
    return ready[0] if ready else Decision(None, reason)


def _ranked(
    product: Product, problem: Problem, typical: Problem, gpu: Gpu
) -> tuple[tuple[Instance, ...], str]:
    if product.activation:
        return (VENDOR,), "torch's kernel fuses the activation"
    if problem.k == 1:
        return (VENDOR,), "an outer product"
    if not choice.selector_of(gpu):
        return (VENDOR,), f"there is no selector for the {gpu.name}"
    if choice.is_measured(problem, gpu):
        return choice.shortlist(problem, gpu), "measured"
    return choice.shortlist(typical, gpu), "picked"


def _launch(
    instance: Instance, problem: AnyProblem, gpu: Gpu, bind: Callable[[Instance], object]
) -> Any:
    """Or why the instance does not run."""
    attempt = instance, *choice.weight_of(problem, gpu)
    if attempt not in _failed:
        try:
            return bind(instance) or f"warm_up did not compile {instance}"
        except Exception as error:  # from Triton's compiler, ptxas, the cache or the driver
            cause = f"{instance} failed to compile or load: {type(error).__name__}: {error}"
            report_failure(cause, "the next pick or torch's kernel runs")
            if not isinstance(error, UnavailableError):  # which is about one problem, and quick
                _failed.add(attempt)
    return f"{instance} failed to compile or load"


def _is_usable(instance: Instance, product: Product) -> bool:
    """A library takes the bias to be aligned, which legality does not see."""
    family = families.FAMILIES[instance.family]
    return not family.prepare or (family.is_available() and product.bias != SHIFTED_BIAS)


def unless_trusted(device: int, gpu: Gpu) -> Decision | None:
    if self_check.is_tested:
        return None
    if device not in self_check.verdicts and _is_capturing():
        return Decision(None, "the launcher cannot be checked during a capture", Lasts.ONE_CALL)
    passes = self_check.passes(device, gpu)
    return None if passes else Decision(None, "the launcher failed its check")


def _is_capturing() -> bool:
    return not INTERPRETED and torch.cuda.is_current_stream_capturing()


def _timed(
    ready: list[Decision],
    problem: AnyProblem,
    gpu: Gpu,
    works: Callable[[tuple[Instance, ...]], list[Work]],
) -> Decision:
    """Under `time_picks`. A capture cannot wait for the card, and takes the first."""
    instances = tuple(each.instance or VENDOR for each in ready)
    if (contest := (problem, gpu, instances)) not in _fastest:
        if _is_capturing():
            return ready[0]._replace(lasts=Lasts.ONE_CALL)
        times = [do_bench(x, warmup=1, rep=10, return_mode="median") for x in works(instances)]
        _fastest[contest] = instances[times.index(min(times))]
    reason = f"the fastest of {', '.join(map(str, instances))}"
    return ready[instances.index(_fastest[contest])]._replace(reason=reason)
