"""Compiling ahead of time all that some problems will run, at every count of rows."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from types import MappingProxyType
from typing import Any

import torch
from rich.console import Console
from rich.progress import track
from triton.runtime.cache import triton_key

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.key import DENSE
from gemmpick.core.operation import AnyProblem
from gemmpick.core.problem import Problem
from gemmpick.kernels import operation_of
from gemmpick.kernels.backends.binary import Binary, compiled
from gemmpick.kernels.backends.plan import INTERPRETED
from gemmpick.kernels.experts.operands import ExpertsForm
from gemmpick.runtime import fp8_linear, hook, ranking, router, self_check, settings
from gemmpick.runtime.describing import Request
from gemmpick.runtime.hook.product import FUNCTION, SWITCH, Product
from gemmpick.runtime.library import is_library
from gemmpick.runtime.notices import report_failure, warn_once
from gemmpick.runtime.ranges import end_of_range, weight_of, with_rows
from gemmpick.runtime.selectors import card_of, selector_of
from gemmpick.workloads.record import LayerForm

_USUAL_M, _MOST_M = 16, 2**17
_MOST_M_AHEAD, _MOST_AHEAD = 4096, 2**15  # launches that are laid out: of a weight, and of all
_HIDING_FLOPS = 10**11  # a product that takes the card as long as the host takes to lay one out
_MOST_THREADS = 16

Forms = Mapping[object, Collection[Any]]  # by `weight_of`, where they may not be a trial's
_USUAL_FORMS: Forms = MappingProxyType({})


def forms_of(layers: Iterable[tuple[AnyProblem, Iterable[LayerForm]]]) -> Forms:
    forms = defaultdict(set)
    for problem, its_forms in layers:
        for activation, bias in its_forms:
            if activation:
                forms[weight_of(problem)].add(ExpertsForm.of_layer(activation, bias))
    return forms


def warm(
    device: torch.device,
    problems: Iterable[AnyProblem],
    most_rows: int = _MOST_M,
    *,
    forms: Forms = _USUAL_FORMS,
) -> int:
    """Compile, load and check the picks. Returns the number of compiled kernels that are ready."""
    if not (sized := at_every_m(problems, most_rows)):
        return 0
    if device.type != hook.DEVICE:
        warn_once(f"warm_up has nothing to compile for layers on the {device.type} device")
        return 0
    if not hook.is_ready():
        return 0
    index = -1 if INTERPRETED else device.index
    binaries = needed(sized, gpu := card_of(index), index, forms)
    ready = binaries if INTERPRETED else compile_all(binaries)
    for weight in set(map(weight_of, sized)):
        router.warmed.setdefault((weight, gpu), set()).update(ready)
    # An engine runs each size before it captures it, and would gain only a slower start.
    if not (settings.current.time_picks or settings.current.in_engine):
        dense = {each for each in sized if each.operation == DENSE}
        _decide_ahead(dense, index, min(most_rows, _MOST_M_AHEAD))
        with torch.cuda.device(index):  # which does nothing for -1
            for problem in () if self_check.is_tested else sized - dense:
                router.decide(Request(problem, index))  # so that no check is left for a capture
    return len(ready)


def _decide_ahead(problems: set[Problem], device: int, most_m: int) -> None:
    """Laying out a launch for a new M takes about 100 µs, which only a long product hides.

    The router also launches each kernel of cuBLASLt that it picks here, which loads that kernel.
    """
    weights = {each._replace(m=1) for each in problems if each.batch == 1 and each.layout[0] == "r"}
    most_m = min(most_m, _MOST_AHEAD // max(1, len(weights)))
    prepare = hook.module().prepare
    for problem in problems | weights:
        # Only gemmpick's own function takes a preshuffled weight.
        product = Product.of(problem, device, FUNCTION if problem.variant.preshuffled else SWITCH)
        last_m = min(most_m, 1 + _HIDING_FLOPS // max(1, problem.flops))
        for m in range(1, max(1, int(last_m)) + 1) if problem in weights else [problem.m]:
            prepare(product._replace(sizes=(m, problem.n, problem.k, problem.batch)))


def at_every_m(problems: Iterable[AnyProblem], most_rows: int = _MOST_M) -> set[Any]:
    """Each problem that has kernels, the same at both ends of every range of M, and their pins."""
    usable = {x for x in problems if not operation_of(x).refusal(with_rows(x, _USUAL_M))}
    ends = [0]
    while usable and ends[-1] < most_rows:
        ends += ends[-1] + 1, end_of_range(ends[-1] + 1)
    weights = {with_rows(each, 0) for each in usable}
    sized = (usable - weights) | {with_rows(each, m) for each in weights for m in ends[1:]}
    return sized | {pin for pin in settings.current.pins if with_rows(pin, 0) in weights}


def needed(
    problems: Iterable[Any], gpu: Gpu, device: int | None = None, forms: Forms = _USUAL_FORMS
) -> set[Binary]:
    """The Triton kernels that the router may run for these problems, on `device` or on any card.

    A pick of cuBLASLt's may not load, so the pick that follows those is needed too.
    """
    depth = ranking.SHORTLIST if settings.current.time_picks else 1
    binaries = set()
    for problem in problems:
        if operation_of(problem).refusal(problem):
            continue
        required = ranking.required(problem, gpu)
        if required or selector_of(problem.operation, gpu):
            binaries.update(fp8_linear.binaries(problem, gpu))
        if required:
            ranked = required.instances
        elif device is None:
            ranked = ranking.triton_picks(problem, gpu)
        else:
            ranked = ranking.picks(problem, gpu, device).instances
        legal = [x for x in ranked if not is_library(x) and x.legality.admits(problem)]
        for instance in legal[:depth]:
            for form in forms.get(weight_of(problem), [None]):
                binaries |= binaries_of(instance, problem, gpu, form)
    return binaries


def binaries_of(instance: Instance, problem: AnyProblem, gpu: Gpu, form: Any = None) -> set[Binary]:
    """Those that run the instance on the problem, and those of its family's check."""
    plan = operation_of(problem).space.plan
    binaries = set(plan(instance, problem, gpu, form).binaries(gpu))
    if binaries and not self_check.is_tested:
        small = self_check.small_problem(instance, problem)
        binaries.update(plan(instance, small, gpu).binaries(gpu))
    return binaries


def compile_all(binaries: set[Binary]) -> set[Binary]:
    """Gives those that compiled, and reports a failure.

    Threads are enough, as Triton's compiler frees the GIL. Processes would rerun the user's script.
    """
    triton_key()  # hashes Triton's own library, which every thread would otherwise do at once
    console = Console(stderr=True, quiet=settings.current.in_engine)  # which has its own log
    threads = ThreadPoolExecutor(min(_MOST_THREADS, len(os.sched_getaffinity(0))))
    try:
        jobs = {threads.submit(compiled, binary): binary for binary in binaries}
        title = f"gemmpick: compiling {len(binaries)} kernels"
        for job in track(as_completed(jobs), title, len(jobs), console=console, disable=not jobs):
            if error := job.exception():
                cause = f"a kernel failed to compile: {type(error).__name__}: {error}"
                report_failure(cause, "the next pick or torch's kernel runs")
    finally:
        threads.shutdown(cancel_futures=True)
    return {binary for job, binary in jobs.items() if not job.exception()}
