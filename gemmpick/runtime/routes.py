"""Deciding, once for each arrangement of tensors, which kernel runs them."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from triton.testing import do_bench

from gemmpick.kernels.launch import allocator, runner
from gemmpick.kernels.operands import Operands, Runner
from gemmpick.kernels.plan import Call
from gemmpick.problem import VENDOR, Gpu, Instance, Problem
from gemmpick.runtime import choice, settings
from gemmpick.runtime.geometry import product_shape
from gemmpick.runtime.request import Request, card_of
from gemmpick.runtime.settings import instance_of, warn_once

_Contest = tuple[Problem, Gpu, tuple[Instance, ...]]  # with the picks that need no compiling
_fastest: dict[_Contest, Instance] = {}
broken: set[Instance] = set()  # failed to compile or load, and are not tried again


class Route(NamedTuple):
    run: Runner
    allocate: Callable[[], Tensor]  # the output, on the current device
    device: int | None


class ToTorch(Enum):
    ALWAYS = auto()
    HERE = auto()  # in a CUDA graph, or outside one: the other may run a kernel


def route(
    request: Request, named: Instance | str | None, captured: bool, by_torch: Callable[[], object]
) -> Route | ToTorch:
    """Raises UnsupportedError where only torch can run the tensors."""
    device = request.a.device
    gpu, call = card_of(device, request.a.dtype), request.call()
    problem, allocate = call.problem, _allocator(request)
    to_torch = ToTorch.HERE if settings.current.time_picks else ToTorch.ALWAYS
    with on_device(device):
        if named is not None:
            instance = choice.checked(instance_of(named), problem, gpu)
            return Route(runner(instance, call, gpu), allocate, device.index)
        if demand := choice.required(problem, gpu):
            instance, reason = demand
        else:
            race = None if captured else partial(_race, request, call, gpu, by_torch)
            ranked = choice.shortlist(problem, gpu)
            ready = tuple(each for each in ranked if choice.needs_no_compiling(each, call, gpu))
            instance, reason = _picked((problem, gpu, ready), ranked[0], race)
            if not (captured or choice.pays_for_its_launch(instance, call, gpu)):
                reason = f"{instance} would pay only in a CUDA graph"
                pays = partial(choice.pays_for_its_launch, call=call, gpu=gpu)
                instance = next(filter(pays, ready), VENDOR)
                to_torch = ToTorch.HERE
        run = compiled_runner(instance, call, gpu)
    if instance in broken:
        instance, reason = VENDOR, f"{instance} failed to compile"
    choice.log.info("%s: %s (%s)", problem, instance, reason)
    choice.log_reasons(problem, gpu)
    return Route(run, allocate, device.index) if run else to_torch


def on_device(device: torch.device) -> AbstractContextManager[object]:
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def compiled_runner(instance: Instance, call: Call, gpu: Gpu) -> Runner | None:
    """None for the vendor, and for a kernel that fails to compile."""
    if instance == VENDOR or instance in broken:
        return None
    try:
        return runner(instance, call, gpu)
    except Exception as error:  # from Triton's compiler, ptxas, the C compiler or the driver
        broken.add(instance)
        cause = f"{type(error).__name__}: {error}"
        warn_once(f"{instance} failed to compile, so torch runs in its place. {cause}", "compile")
        return None


def _picked(
    key: _Contest, best: Instance, race: Callable[[tuple[Instance, ...]], Instance] | None
) -> tuple[Instance, str]:
    *_, ready = key
    if settings.current.time_picks and len(ready) > 1:
        if race and key not in _fastest:
            _fastest[key] = race(ready)
        if key in _fastest:
            return _fastest[key], f"the fastest of {', '.join(map(str, ready))}"
    first = ready[0] if ready else VENDOR
    return first, "picked" if first == best else f"warm_up did not compile {best}"


def _race(
    request: Request,
    call: Call,
    gpu: Gpu,
    by_torch: Callable[[], object],
    instances: tuple[Instance, ...],
) -> Instance:
    out = _allocator(request)() if request.c is None else request.c
    operands = Operands(request.a, request.b, out, *request[3:6])

    def milliseconds(instance: Instance) -> float:
        run = compiled_runner(instance, call, gpu)
        work = partial(run, operands) if run else by_torch
        return do_bench(work, warmup=1, rep=10, return_mode="median")

    return min(instances, key=milliseconds)


def _allocator(request: Request) -> Callable[[], Tensor]:
    a = request.a
    shape, dtype = tuple(product_shape(*request.matrices)), request.out_dtype or a.dtype
    return allocator(shape, dtype, a.is_cuda)
