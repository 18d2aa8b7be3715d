"""Compiling ahead of time all that a model's layers will run."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.progress import track
from torch import nn
from triton.runtime.cache import triton_key

from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.gpu import Gpu
from gemmpick.core.key import Key
from gemmpick.core.operation import AnyProblem
from gemmpick.core.problem import Problem, default_variant
from gemmpick.kernels import operation_of
from gemmpick.kernels.backends.binary import Binary, compiled
from gemmpick.kernels.backends.plan import INTERPRETED
from gemmpick.kernels.block_scaled.problem import key_of
from gemmpick.kernels.dense.panels import is_preshuffled, stand_in
from gemmpick.runtime import choice, experts_layers, fp8_layers, hook, keyed, settings
from gemmpick.runtime.hook.product import ALLOWS_TF32, FUNCTION, SWITCH, Product
from gemmpick.runtime.notices import report_failure, warn_once
from gemmpick.runtime.ops import autocast_dtype
from gemmpick.runtime.patching import is_conv1d
from gemmpick.workloads import Workload, read_workload

_USUAL_M, _MOST_M = 16, 2**17
_MOST_M_AHEAD, _MOST_AHEAD = 4096, 2**15  # launches that are laid out: of a weight, and of all
_MOST_THREADS = 16


def warm_up(module_or_problems: nn.Module | Iterable[Problem] | str | os.PathLike[str]) -> int:
    """Compile for a model's layers, some problems or a workload file, at every M.

    Call it once the model is on its device and in its dtype. Problems are for the current device.
    Returns the number of kernels that are ready.
    """
    by_device: dict[torch.device, set[AnyProblem]] = defaultdict(set)
    for device, problem in _problems(module_or_problems):
        if has_kernels(problem):
            by_device[device].add(problem)
    if not settings.current.enabled:
        return 0
    hook.collect_counts(forget=True)
    return sum(_warm(device, problems) for device, problems in by_device.items())


def has_kernels(problem: AnyProblem) -> bool:
    """At any number of rows."""
    return not operation_of(problem).space.refusal(choice.with_rows(problem, _USUAL_M))


def _warm(device: torch.device, problems: set[Any]) -> int:
    if device.type != hook.DEVICE:
        warn_once(f"warm_up has nothing to compile for layers on the {device.type} device")
        return 0
    if not hook.is_ready():
        return 0
    index = -1 if INTERPRETED else device.index
    gpu, sized = choice.card_of(index), at_every_m(problems)
    binaries = needed(sized, gpu)
    ready = binaries if INTERPRETED else compile_all(binaries)
    for problem in problems:
        choice.warmed.setdefault(choice.weight_of(problem, gpu), set()).update(ready)
    if not settings.current.time_picks:
        _decide_ahead({each for each in sized if isinstance(each, Problem)}, index)
    return len(ready)


def _decide_ahead(problems: set[Problem], device: int) -> None:
    """Laying out a launch for a new M takes about 100 µs, which only a long product hides."""
    weights = {each._replace(m=1) for each in problems if each.batch == 1 and each.layout[0] == "r"}
    most_m = min(_MOST_M_AHEAD, _MOST_AHEAD // max(1, len(weights)))
    prepare = hook.module().prepare
    for problem in problems | weights:
        # Only gemmpick's own function takes a preshuffled weight.
        product = Product.of(problem, device, FUNCTION if problem.variant.preshuffled else SWITCH)
        for m in range(1, most_m + 1) if problem in weights else [problem.m]:
            prepare(product._replace(sizes=(m, problem.n, problem.k, problem.batch)))


def at_every_m(problems: set[Any]) -> set[Any]:
    """Each problem, and the same at both ends of every range of M. Also the pins of its weight."""
    ends: list[int] = []
    last = 0
    while last < _MOST_M:
        ends += last + 1, (last := choice.representative(Problem(last + 1, 16, 16)).m)
    weights = {choice.with_rows(each, 0) for each in problems}
    sized = (problems - weights) | {choice.with_rows(each, m) for each in weights for m in ends}
    return sized | {pin for pin in settings.current.pins if choice.with_rows(pin, 0) in weights}


def needed(problems: set[Any], gpu: Gpu) -> set[Binary]:
    depth = choice.SHORTLIST if settings.current.time_picks else 1
    binaries = set()
    for problem in problems:
        if isinstance(problem, Key):
            if keyed.unserved(problem, gpu):
                continue
            binaries.update(fp8_layers.binaries(problem, gpu))
        demand, space = choice.required(problem, gpu), operation_of(problem).space
        typical = problem if choice.is_measured(problem, gpu) else choice.representative(problem)
        ranked = demand[:1] if demand else choice.shortlist(typical, gpu)
        for instance in [each for each in ranked if each.legality.admits(problem)][:depth]:
            binaries.update(space.binaries(instance, problem, gpu))
    return binaries


def compile_all(binaries: set[Binary]) -> set[Binary]:
    """In threads, as Triton's compiler frees the GIL. Processes would run the user's script again.

    Gives those that compiled. A failure is reported.
    """
    triton_key()  # hashes Triton's own library, which every thread would otherwise do at once
    console = Console(stderr=True)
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


def _problems(
    given: nn.Module | Iterable[Problem] | str | os.PathLike[str],
) -> Iterator[tuple[torch.device, AnyProblem]]:
    if isinstance(given, nn.Module):
        yield from experts_layers.problems_of(given)
        yield from _block_scaled_problems(given)
        for device, problem in filter(None, map(_layer_problem, given.modules())):
            yield device, problem
            if problem.variant.scale == "row":  # an fp8 weight does not say how it is scaled
                yield device, problem._replace(variant=problem.variant._replace(scale="tensor"))
        return
    if isinstance(given, str | os.PathLike):
        given = problems_in(read_workload([Path(given)]))
    cuda = torch.cuda.is_available() and not INTERPRETED
    device = torch.device("cuda", torch.cuda.current_device()) if cuda else torch.device("cpu")
    for each in [given] if isinstance(given, AnyProblem) else given:
        yield device, settings.problem_of(each)


def problems_in(workload: Workload) -> list[Any]:
    """Of every operation."""
    return [*workload.counts, *(each.key for each in workload.keys)]


def _block_scaled_problems(model: nn.Module) -> Iterator[tuple[torch.device, Key]]:
    """An fp8 layer does not say what goes into it, so the model's other weights stand for that."""
    dtypes = {each.dtype for each in model.parameters()} & {torch.bfloat16, torch.float16}
    layers: Iterable[Any] = filter(fp8_layers.has_block_scales, model.modules())
    for layer in layers:
        n, k = layer.weight.shape
        for dtype in dtypes or [torch.bfloat16]:
            yield layer.weight.device, key_of(0, n, k, dtype)


def _layer_problem(layer: nn.Module) -> tuple[torch.device, Problem] | None:
    """Any layer with a matrix for its `weight` counts, so those of serving stacks do too."""
    weight = getattr(layer, "weight", None)
    if isinstance(layer, nn.Embedding | nn.EmbeddingBag) or not isinstance(weight, torch.Tensor):
        return None
    if preshuffled := is_preshuffled(weight):
        weight = stand_in(weight)
    if weight.dim() != 2 or fp8_layers.has_block_scales(layer):
        return None
    dtype = autocast_dtype(weight.device, weight.dtype) if weight.itemsize > 1 else weight.dtype
    if (name := str(dtype).removeprefix("torch.")) not in ITEM_BYTES:
        return None
    # K is an fp8 weight's contiguous side, whichever view the layer holds.
    is_k_by_n = weight.stride(0) == 1 if weight.itemsize == 1 else is_conv1d(layer)
    b = weight if is_k_by_n else weight.t()
    (k, n), layout = b.shape, "rc" if b.stride(0) == 1 else "rr"
    bias = getattr(layer, "bias", None) is not None
    tf32 = name == "float32" and ALLOWS_TF32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    variant = default_variant(name)._replace(tf32=tf32, preshuffled=preshuffled)
    return weight.device, Problem.checked(0, n, k, 1, layout, name, bias, None, variant)
