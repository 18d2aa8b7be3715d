"""Deciding which kernel runs a call of any operation, the first time that it is seen.

Calls come from the hook, or from Python through `runner`. Both keep the decision for later calls.
"""

import logging
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import torch
from triton.testing import do_bench

from gemmpick.core.errors import InputError, UnavailableError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.operation import AnyProblem
from gemmpick.kernels import operation_of
from gemmpick.kernels.backends.binary import Binary
from gemmpick.kernels.backends.plan import Plan, Runner
from gemmpick.runtime import (
    first_launch,
    forks,
    hook,
    invariance,
    library,
    ranking,
    self_check,
    settings,
)
from gemmpick.runtime.describing import Request, request_of
from gemmpick.runtime.hook import Decision, Lasts
from gemmpick.runtime.hook.product import Product
from gemmpick.runtime.notices import log, report_failure
from gemmpick.runtime.ranges import representative, weight_of
from gemmpick.runtime.ranking import Ranked
from gemmpick.runtime.selectors import card_of, selector_of

Load = Callable[[Plan, Gpu], object]  # makes a plan ready to start, in the form that a caller needs

_MOST_DECISIONS = 2**16  # past this, all are made again

warmed: dict[tuple[object, Gpu], set[Binary]] = {}  # what `warm_up` compiled, by weight and card
_failed: set[tuple[Instance, object, Gpu]] = set()  # to compile or load for a weight on a card
_fastest: dict[tuple[AnyProblem, Gpu, tuple[Instance, ...]], Instance] = {}


@forks.postponed()
def _decide_for_hook(product: Product, typical_sizes: tuple[int, ...], calls: int) -> Decision:
    request = request_of(product, typical_sizes)
    decision = decide(request, lambda plan, gpu: plan.prepared(gpu, product.device))
    if calls:  # there are none when warming up
        _log(request, decision)
    elif decision.instance and library.is_library(decision.instance):
        first_launch.launch_once(decision.instance, request.problem, request.device)
    return decision


hook.decide_with(_decide_for_hook)


def runner(problem: AnyProblem, device: int, form: Hashable, name: str | None) -> Runner | None:
    """For a call on the current device that does not pass the hook. None if torch is to run it."""
    reserves_sms = bool(torch._C._get_sm_carveout_experimental())
    call = problem, device, form, name, reserves_sms
    if (decision := hook.decided_in_python.get(call)) is None:
        if not hook.is_ready():
            return None
        request = Request(problem, device, form, settings.instance_of(name) if name else None)
        if reserves_sms and not (name or settings.current.batch_invariant):
            request = request._replace(obstacle="torch is set to leave some SMs free")
        decision = decide(request)
        _log(request, decision)
        if len(hook.decided_in_python) >= _MOST_DECISIONS:
            hook.decided_in_python.clear()
        if decision.lasts != Lasts.ONE_CALL:
            hook.decided_in_python[call] = decision
    hook.counts[problem, decision.instance, decision.reason] += 1
    return decision.launch


@forks.postponed()
def decide(request: Request, load: Load = lambda plan, gpu: plan.runner(gpu)) -> Decision:
    """The request's device must be the current one."""
    if request.named == VENDOR:
        return Decision(None, "named")
    decision = _decision(request, card_of(request.device), load)
    if decision.instance is None:
        if request.named:
            raise InputError(f"{request.named} cannot run these tensors: {decision.reason}")
        if settings.current.batch_invariant and decision.reason != "pinned":
            has_no_kernel = decision.reason == _obstacle(request)
            invariance.report_left_to_torch(request.problem, decision.reason, has_no_kernel)
    return decision


def _obstacle(request: Request) -> str | None:
    return request.obstacle or operation_of(request.problem).refusal(request.problem)


def _decision(request: Request, gpu: Gpu, load: Load) -> Decision:
    problem: Any = request.problem
    if reason := _obstacle(request):
        return Decision(None, reason, Lasts.RANGE)
    if required := ranking.required(problem, gpu, request.named, request.typical):
        return _first_that_loads(required, request, gpu, load, None)
    typical = request.typical or representative(problem)
    decision = _picked(request, typical, gpu, load)
    if decision.instance or not selector_of(problem.operation, gpu):
        return decision
    if reason := library.why_torch_is_unsafe(problem, request.device, request.form):
        ranked = Ranked(ranking.without_torch(problem, gpu, typical), reason)
        other = _first_that_loads(ranked, request, gpu, load, _compiled(problem, gpu))
        # A right result comes before `warm_up`'s promise that nothing compiles.
        return other if other.instance else _first_that_loads(ranked, request, gpu, load, None)
    return decision


def _compiled(problem: AnyProblem, gpu: Gpu) -> set[Binary] | None:
    return warmed.get((weight_of(problem), gpu))


def _picked(request: Request, typical: AnyProblem, gpu: Gpu, load: Load) -> Decision:
    problem = request.problem
    if request.has_activation:
        ranked = Ranked((VENDOR,), "torch's kernel fuses the activation")
    else:
        ranked = ranking.picks(problem, gpu, request.device, typical)
    if ranked.instances[0] == VENDOR and not (_times_picks() and len(ranked.instances) > 1):
        lasts = Lasts.PRODUCT if ranking.has_exceptions(typical, gpu) else Lasts.RANGE
        return Decision(None, ranked.reason, lasts)
    return _first_that_loads(ranked, request, gpu, load, _compiled(problem, gpu))


def _times_picks() -> bool:
    """Timing could choose another kernel, and so other bits, in each run of a program."""
    return settings.current.time_picks and not torch.are_deterministic_algorithms_enabled()


def _first_that_loads(
    ranked: Ranked, request: Request, gpu: Gpu, load: Load, compiled: set[Binary] | None
) -> Decision:
    """Under `time_picks`, the fastest of those that load. Only `compiled` kernels count, if any."""
    ready, reason, lasts = list[Decision](), ranked.reason, Lasts.PRODUCT
    for instance in ranked.instances:
        launch = None if instance == VENDOR else _launch(instance, request, gpu, load, compiled)
        if launch == self_check.POSTPONED:
            lasts = Lasts.ONE_CALL
        if not isinstance(launch, str):
            ready.append(Decision(instance if launch else None, reason, lasts, launch))
        elif not ready:
            reason = launch
        if len(ready) == (ranking.SHORTLIST if _times_picks() else 1):
            break
    if len(ready) > 1:
        return _fastest_of(ready, request.problem, gpu)
    return (ready[0] if ready else Decision(None, reason))._replace(lasts=lasts)


def _launch(
    instance: Instance, request: Request, gpu: Gpu, load: Load, compiled: set[Binary] | None
) -> Any:
    """What `load` makes of the instance's plan, or a sentence on why the instance does not run."""
    problem, space = request.problem, operation_of(request.problem).space
    if not instance.legality.admits(problem):  # it was picked for the end of the problem's range
        return f"{instance} cannot run it"
    if obstacle := space.obstacle(instance, request.form):
        return obstacle if request.named else f"{instance} does not run here: {obstacle}"
    attempt = instance, weight_of(problem), gpu
    if request.named or attempt not in _failed:
        try:
            plan = space.plan(instance, problem, gpu, request.form)
            if compiled is not None and not compiled.issuperset(plan.binaries(gpu)):
                return f"warm_up did not compile {instance}"
            launch = load(plan, gpu)
            return self_check.family_failure(instance, problem, gpu, request.device) or launch
        except Exception as error:  # from Triton's compiler, ptxas, the cache or the driver
            if request.named:
                raise
            if isinstance(error, UnavailableError):  # which is about one problem, and quick
                return f"{instance} is not in the loaded library"
            cause = f"{instance} failed to compile or load: {type(error).__name__}: {error}"
            report_failure(cause, "the next pick or torch's kernel runs")
            _failed.add(attempt)
    return f"{instance} failed to compile or load"


def _fastest_of(ready: list[Decision], problem: AnyProblem, gpu: Gpu) -> Decision:
    instances = tuple(each.instance or VENDOR for each in ready)
    if (contest := (problem, gpu, instances)) not in _fastest:
        if self_check.is_capturing():  # a capture cannot wait for the card
            return ready[0]._replace(lasts=Lasts.ONE_CALL)
        times = self_check.apart_from_the_program(partial(_times, instances, problem, gpu))
        _fastest[contest] = instances[times.index(min(times))]
    reason = f"the fastest of {', '.join(map(str, instances))}"
    return ready[instances.index(_fastest[contest])]._replace(reason=reason)


def _times(instances: tuple[Instance, ...], problem: AnyProblem, gpu: Gpu) -> list[float]:
    space = operation_of(problem).space
    [operands] = space.trial(problem, 1, torch.device(hook.DEVICE)).sets
    works = (partial(space.plan(each, problem, gpu).runner(gpu), operands) for each in instances)
    return [do_bench(work, warmup=1, rep=10, return_mode="median") for work in works]


def _log(request: Request, decision: Decision) -> None:
    problem: Any = request.problem
    log.info("%s: %s (%s)", problem, decision.instance or VENDOR, decision.reason)
    if not log.isEnabledFor(logging.DEBUG) or _obstacle(request):
        return
    gpu = card_of(request.device)
    selector = selector_of(problem.operation, gpu)
    ranked = ranking.picks(problem, gpu, request.device, request.typical)
    asked, reason = ranking.question(selector, problem, request.typical)
    if selector and ranked.reason == reason:
        if baseline := library.baseline(asked, request.device):
            log.debug("%s: torch would run %s", asked, baseline)
        names = ", ".join(map(str, ranked.instances))
        path = selector.explain(asked, gpu, baseline).path
        log.debug("%s: the selector ranks %s, because %s", asked, names, "; ".join(path))
