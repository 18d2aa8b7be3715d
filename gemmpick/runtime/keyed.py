"""Which kernel runs a problem of an operation other than dense GEMM, whose problems are keys."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from weakref import WeakKeyDictionary

import torch

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.key import Key
from gemmpick.kernels import operation_of
from gemmpick.kernels.backends.binary import Binary
from gemmpick.kernels.backends.plan import Runner, plan_runner
from gemmpick.kernels.backends.triton_plan import TritonPlan as Plan
from gemmpick.runtime import choice, hook, routes, settings
from gemmpick.runtime.hook import Decision, Lasts
from gemmpick.runtime.notices import log, warn_once

_MOST_DECISIONS = 2**16  # past this, all are made again


class _Thread(threading.local):
    recordings: tuple[Counter[Key], ...] = ()


_thread = _Thread()
_skipped_since: WeakKeyDictionary[object, int] = WeakKeyDictionary()  # `hook.times_collected`


def runner(
    key: Key, device: int, instance: Instance | str | None = None, *form: Hashable
) -> Runner | None:
    """For one call on the current device, which `coverage` counts. None where torch is to run it.

    `form` is what a plan depends on beside the key, such as strides. It goes to `space.plan`.
    """
    note(key)
    call = key, device, instance, form
    if (decision := hook.decided_in_python.get(call)) is None:
        if not hook.is_ready():
            return None
        named = None if instance is None else settings.instance_of(instance)
        decision = decide(key, device, named, form, plan_runner)
        log.info("%s: %s (%s)", key, decision.instance or VENDOR, decision.reason)
        if len(hook.decided_in_python) >= _MOST_DECISIONS:
            hook.decided_in_python.clear()
        if decision.lasts != Lasts.ONE_CALL:
            hook.decided_in_python[call] = decision
    hook.counts[key, decision.instance, decision.reason] += 1
    return decision.launch


@contextmanager
def recording(counts: Counter[Key]) -> Iterator[None]:
    """Counts this thread's calls that do not pass the hook."""
    before = _thread.recordings
    _thread.recordings = *before, counts
    try:
        yield
    finally:
        _thread.recordings = before


def note(key: Key) -> None:
    for counts in _thread.recordings:
        counts[key] += 1


def leave_to_torch(key: Key, reason: str) -> None:
    """Counts a call in a form that no kernel takes. The key is only shown."""
    hook.counts[key, None, reason] += 1


def skip(layer: object, reason: str) -> str:
    """Until the next `coverage` or change of settings. Returns the reason for `coverage`."""
    _skipped_since[layer] = hook.times_collected
    return f"{reason}, and only a layer's first call is counted"


def is_skipped(layer: object) -> bool:
    return _skipped_since.get(layer) == hook.times_collected and not _thread.recordings


def decide(
    key: Key,
    device: int,
    named: Instance | None,
    form: tuple[Hashable, ...],
    bind_plan: Callable[[Plan, Gpu], object],
) -> Decision:
    """Its launch is what `bind_plan` gives."""
    gpu, space = choice.card_of(device), operation_of(key).space
    allowed = None
    ranked: tuple[Instance, ...]
    if named:
        ranked, reason = (choice.checked(named, key, gpu),), "named"
    elif cause := unserved(key, gpu):
        if settings.current.batch_invariant:
            warn_once(f"a product goes to torch and is not batch-invariant: {cause}", "bits")
        return Decision(None, cause)
    elif demand := choice.required(key, gpu):
        ranked, reason = demand[:1], demand[1]
    else:
        is_measured = choice.is_measured(key, gpu)
        ranked = choice.shortlist(key if is_measured else choice.representative(key), gpu)
        reason = "measured" if is_measured else "picked"
        allowed = choice.warmed.get(choice.weight_of(key, gpu))
    if ranked[0] == VENDOR and not settings.current.time_picks:
        return Decision(None, reason)
    if declined := routes.unless_trusted(device, gpu):
        return declined

    def bind(instance: Instance) -> object:
        if not instance.legality.admits(key):
            return f"{instance} cannot run it"
        plan = space.plan(instance, key, gpu, *form)
        binaries = (Binary.of(launch, gpu.capability) for launch in plan.launches)
        return bind_plan(plan, gpu) if allowed is None or allowed.issuperset(binaries) else None

    def works(instances: tuple[Instance, ...]) -> list[routes.Work]:
        [operands] = space.trial(key, 1, torch.device(hook.DEVICE)).sets
        return [partial(space.runner(each, key, gpu), operands) for each in instances]

    if named and named != VENDOR:
        return Decision(named, reason, launch=bind(named))
    return routes.first_that_loads(ranked, reason, key, gpu, bind, works)


def unserved(key: Key, gpu: Gpu) -> str | None:
    """Why torch runs the key, unless an instance is named."""
    operation = operation_of(key)
    if key in settings.current.pins or choice.selector_of(gpu, operation.name):
        return operation.space.refusal(key)
    return _no_selector(operation.name, gpu)


def _no_selector(operation: str, gpu: Gpu) -> str:
    return f"there is no selector of {operation} for the {gpu.name}"


def wholly_unserved(operation: str, device: int) -> str | None:
    """Why torch runs every key, so that a patched layer need not check its tensors.

    None also where a call must reach `runner` anyway, to be recorded or warned about.
    """
    if _thread.recordings or settings.current.batch_invariant or not hook.is_ready():
        return None
    gpu = choice.card_of(device)
    return None if may_serve(operation, gpu) else _no_selector(operation, gpu)


def may_serve(operation: str, gpu: Gpu) -> bool:
    """False where every key of the operation is `unserved`."""
    pinned = (operation_of(each).name for each in settings.current.pins)
    return bool(choice.selector_of(gpu, operation)) or operation in pinned


def may_serve_on(operation: str, device: int) -> bool:
    """For a patched layer. torch.compile takes the answer as a constant."""
    return hook.is_ready() and may_serve(operation, choice.card_of(device))


may_serve_on._dynamo_marked_constant = True  # type: ignore[attr-defined]
