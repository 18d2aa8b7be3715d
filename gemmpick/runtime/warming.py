"""Compiling ahead of time all that a model's layers will run."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import torch
from rich.console import Console
from rich.progress import track
from torch import nn
from triton.runtime.cache import triton_key

from gemmpick import kernels
from gemmpick.kernels.binary import Binary, compiled
from gemmpick.kernels.operands import vendor_refusal
from gemmpick.kernels.panels import is_preshuffled, stand_in
from gemmpick.kernels.plan import Call
from gemmpick.problem import ITEM_BYTES, Gpu, Instance, Problem, default_variant
from gemmpick.runtime import choice, settings
from gemmpick.runtime.autocast import autocast_dtype
from gemmpick.runtime.geometry import UnsupportedError
from gemmpick.runtime.patching import is_conv1d
from gemmpick.runtime.request import INTERPRETED, card_of, uses_tf32
from gemmpick.runtime.routes import compiled_runner, on_device
from gemmpick.workloads import read_workload

# An M between these whose pick was not compiled takes a later pick that was.
_SAMPLED_M = (
    *range(1, 129),
    *(m - less for m in range(160, 2049, 32) for less in (0, 15)),
    *(m << shift for m in range(2304, 4097, 256) for shift in range(6)),
)
_MOST_THREADS = 16

# For each instance and its binaries, one call that loads them. A library's instance has none.
Needs = dict[tuple[Instance, tuple[Binary, ...]], Call]


def warm_up(module_or_problems: nn.Module | Iterable[Problem] | str | os.PathLike[str]) -> int:
    """Compile for a model's layers, some problems or a workload file, at every M.

    Call it once the model is on its device and in its dtype. Problems are for the current device.
    Returns the number of kernels that are ready.
    """
    by_device: dict[torch.device, set[Problem]] = defaultdict(set)
    for device, problem in _problems(module_or_problems):
        if not vendor_refusal(problem) and min(problem[1:4]) > 0:
            by_device[device].add(problem)
    if not settings.current.enabled:
        return 0
    count = sum(_warm(device, problems) for device, problems in by_device.items())
    settings.configure()  # which forgets the decisions made before
    return count


def _warm(device: torch.device, problems: set[Problem]) -> int:
    try:
        gpu = card_of(device, torch.float16)
    except UnsupportedError as reason:
        settings.warn_once(f"warm_up has nothing to compile for these layers: {reason}")
        return 0
    needs = needed(problems, gpu)
    binaries = {binary for _, each in needs for binary in each}
    if not INTERPRETED:
        compile_all(binaries)
    with on_device(device):
        loaded = [each for (one, each), call in needs.items() if compiled_runner(one, call, gpu)]
    ready = {binary for each in loaded for binary in each}
    for problem in problems:
        choice.warmed.setdefault(choice.weight_of(problem, gpu), set()).update(ready)
    return len(ready)


def needed(problems: set[Problem], gpu: Gpu) -> Needs:
    sized = {each for each in problems if each.m}
    for unsized in {each._replace(m=0) for each in problems}:
        sized.update(unsized._replace(m=m) for m in _SAMPLED_M)
    weights = {choice.weight_of(each, gpu) for each in problems}
    sized.update(pin for pin in settings.current.pins if choice.weight_of(pin, gpu) in weights)
    depth = choice.SHORTLIST if settings.current.time_picks else 1
    needs: Needs = {}
    for problem in sized:
        demand, call = choice.required(problem, gpu), Call.of(problem)
        for instance in [demand[0]] if demand else choice.shortlist(problem, gpu)[:depth]:
            needs[instance, tuple(kernels.binaries(instance, call, gpu))] = call
    return needs


def compile_all(binaries: set[Binary]) -> None:
    """In threads, as Triton's compiler frees the GIL. Processes would run the user's script again.

    A failure is left for the loading that follows, which reports it.
    """
    triton_key()  # hashes Triton's own library, which every thread would otherwise do at once
    console = Console(stderr=True)
    threads = ThreadPoolExecutor(min(_MOST_THREADS, len(os.sched_getaffinity(0))))
    try:
        done = as_completed([threads.submit(compiled, binary) for binary in binaries])
        title = f"gemmpick: compiling {len(binaries)} kernels"
        for _ in track(done, title, len(binaries), console=console, disable=not binaries):
            pass
    finally:
        threads.shutdown(cancel_futures=True)


def _problems(
    given: nn.Module | Iterable[Problem] | str | os.PathLike[str],
) -> Iterator[tuple[torch.device, Problem]]:
    if isinstance(given, nn.Module):
        for device, problem in filter(None, map(_layer_problem, given.modules())):
            yield device, problem
            if problem.variant.scale == "row":  # an fp8 weight does not say how it is scaled
                yield device, problem._replace(variant=problem.variant._replace(scale="tensor"))
        return
    if isinstance(given, str | os.PathLike):
        given = list(read_workload([Path(given)]).counts)
    cuda = torch.cuda.is_available()
    device = torch.device("cuda", torch.cuda.current_device()) if cuda else torch.device("cpu")
    for each in [given] if isinstance(given, Problem) else given:
        problem = settings.problem_of(each)
        if ITEM_BYTES[problem.dtype] == 1 and problem.variant.scale == "none":
            problem = problem._replace(variant=default_variant(problem.dtype))
        yield device, problem


def _layer_problem(layer: nn.Module) -> tuple[torch.device, Problem] | None:
    """Any layer with a matrix for its `weight` counts, so those of serving stacks do too."""
    weight = getattr(layer, "weight", None)
    if isinstance(layer, nn.Embedding | nn.EmbeddingBag) or not isinstance(weight, torch.Tensor):
        return None
    if preshuffled := is_preshuffled(weight):
        weight = stand_in(weight)
    if weight.dim() != 2:
        return None
    dtype = autocast_dtype(weight.device, weight.dtype) if weight.itemsize > 1 else weight.dtype
    if (name := str(dtype).removeprefix("torch.")) not in ITEM_BYTES:
        return None
    # K is an fp8 weight's contiguous side, whichever view the layer holds.
    is_k_by_n = weight.stride(0) == 1 if weight.itemsize == 1 else is_conv1d(layer)
    b = weight if is_k_by_n else weight.t()
    (k, n), layout = b.shape, "rc" if b.stride(0) == 1 else "rr"
    bias = getattr(layer, "bias", None) is not None
    variant = default_variant(name)._replace(tf32=uses_tf32(dtype), preshuffled=preshuffled)
    return weight.device, Problem.checked(0, n, k, 1, layout, name, bias, None, variant)
