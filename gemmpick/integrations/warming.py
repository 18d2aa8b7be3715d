"""`warm_up`, and the problems that it finds in a model's layers."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.operation import AnyProblem
from gemmpick.core.problem import Problem, default_variant
from gemmpick.integrations.transformers import experts, linears
from gemmpick.kernels.backends.plan import INTERPRETED
from gemmpick.kernels.dense.panels import is_preshuffled, stand_in
from gemmpick.runtime import hook, settings, warming
from gemmpick.runtime.hook.product import ALLOWS_TF32
from gemmpick.runtime.ops import autocast_dtype
from gemmpick.workloads import read_workload
from gemmpick.workloads.record import LayerForm


def warm_up(module_or_problems: nn.Module | Iterable[Problem] | str | os.PathLike[str]) -> int:
    """Compile for a model's layers, some problems, a checkpoint or a workload file, at every M.

    Call it once the model is on its device and in its dtype. Problems are for the current device.
    Returns the number of kernels that are ready.
    """
    given, by_device = module_or_problems, defaultdict(list)
    if isinstance(given, nn.Module):
        for device, problem, form in _problems_of(given):
            by_device[device].append((problem, [form]))
    else:
        cuda = torch.cuda.is_available() and not INTERPRETED
        device = torch.device("cuda", torch.cuda.current_device()) if cuda else torch.device("cpu")
        by_device[device] = [(settings.problem_of(x), forms) for x, forms in _listed(given)]
    if not settings.current.enabled:
        return 0
    hook.collect_counts(forget=True)
    return sum(
        warming.warm(device, {problem for problem, _ in layers}, forms=warming.forms_of(layers))
        for device, layers in by_device.items()
    )


def _listed(given: Any) -> list[tuple[Any, Any]]:
    if isinstance(given, str | os.PathLike):
        return [(entry.problem, entry.forms) for entry in read_workload([Path(given)]).entries]
    return [(each, ()) for each in ([given] if isinstance(given, AnyProblem) else given)]


def _problems_of(model: nn.Module) -> Iterator[tuple[torch.device, AnyProblem, LayerForm]]:
    # An fp8 layer does not say what goes into it, so the model's other weights stand for that.
    halves = {each.dtype for each in model.parameters()} & {torch.bfloat16, torch.float16}
    for layer in model.modules():
        for device, key, activation in experts.problems_of(layer, halves):
            yield device, key, LayerForm(activation)
        yield from ((*each, LayerForm()) for each in _linear_problems(layer, halves))


def _linear_problems(
    layer: nn.Module, halves: set[torch.dtype]
) -> Iterator[tuple[torch.device, AnyProblem]]:
    if linears.has_block_scales(layer):
        yield from linears.problems_of(layer, halves or {torch.bfloat16})
    elif found := _dense_problem(layer):
        device, problem = found
        yield device, problem
        if problem.variant.scale == "row":  # an fp8 weight does not say how it is scaled
            yield device, problem._replace(variant=problem.variant._replace(scale="tensor"))


def _dense_problem(layer: nn.Module) -> tuple[torch.device, Problem] | None:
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
    is_k_by_n = weight.stride(0) == 1 if weight.itemsize == 1 else linears.is_conv1d(layer)
    b = weight if is_k_by_n else weight.t()
    (k, n), layout = b.shape, "rc" if b.stride(0) == 1 else "rr"
    bias = getattr(layer, "bias", None) is not None
    tf32 = name == "float32" and ALLOWS_TF32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    variant = default_variant(name)._replace(tf32=tf32, preshuffled=preshuffled)
    return weight.device, Problem.checked(0, n, k, 1, layout, name, bias, None, variant)
