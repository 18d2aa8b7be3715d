"""Whether gemmpick picks a kernel for a problem, and why not. It needs neither torch nor Triton."""

import math
from collections.abc import Sequence

from gemmpick.core.activations import ACTIVATIONS
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.key import DENSE
from gemmpick.core.operation import AnyProblem
from gemmpick.core.problem import Problem
from gemmpick.kernels import operation_of
from gemmpick.kernels.block_scaled.problem import BLOCK
from gemmpick.selector import Selector, installed
from gemmpick.selector.cards import best_match

_MARGIN_OF_A_LAYER = 0.03  # for the errors of the times that are added up
# On validation shapes, one in ten of the smaller gains that were predicted turned out as a loss.
_LEAST_GAIN = 1.04
# A server runs long products at the card's power limit, where filling idle SMs lowers the clock.
_LONG_FLOPS, _LEAST_LONG_GAIN = 1e11, 1.1


def why_not_served(
    problem: AnyProblem, gpu: Gpu, selector: Selector | None = None, *, or_installed: bool = True
) -> str | None:
    """None where a selector picks for the problem. Its pick may still be torch's kernel.

    With no `selector`, the installed one of the problem's operation counts, if `or_installed`.
    """
    operation = operation_of(problem)
    if refusal := operation.refusal(problem):
        return refusal
    if operation.name == DENSE and problem.sizes_by_name["k"] == 1:
        return "torch runs every outer product"
    if not selector and or_installed:
        selector = installed.of_operation(operation.name).serving(gpu)
    if not (selector and best_match(gpu, [selector.file.gpu])):
        return no_selector(operation.name, gpu)
    return None


def stays_with_vendor(problem: AnyProblem, gpu: Gpu, selector: Selector) -> bool:
    """Whether the vendor runs the problem's whole layer. It cannot run only a part of some."""
    parts = operation_of(problem).parts_of_layer(problem)
    rankings = [selector.ranking(part, gpu, 2) for part in parts]
    ours = [next((x for x in each if x.family != VENDOR.family), None) for each in rankings]
    wins = [own is not None and own == each[0] for own, each in zip(ours, rankings, strict=True)]
    if all(wins) or not any(wins) or None in ours:
        return not all(wins)
    gain = 0.0
    for part, own in zip(parts, filter(None, ours), strict=True):
        own_us, vendor_us = selector.predicted_us(part, [own, VENDOR], gpu) or (math.nan, math.nan)
        gain += vendor_us - own_us * (1 + _MARGIN_OF_A_LAYER)
    return not gain > 0


def is_worth_a_swap(problem: Problem, pick: Instance, torch_us: float, picked_us: float) -> bool:
    """Whether an engine runs a dense pick, with these predicted times, in place of torch's kernel.

    In its CUDA graphs a quicker launch is worth nothing, so another of cuBLASLt's must gain more.
    """
    least = _LEAST_LONG_GAIN if problem.flops >= _LONG_FLOPS else _LEAST_GAIN
    return pick.family not in operation_of(problem).sampled_families or torch_us > least * picked_us


def no_selector(operation: str, gpu: Gpu) -> str:
    return f"there is no selector of {operation} for the {gpu.name}"


def why_not_reached(
    *,
    activation: str | None = None,
    quantisation: str | None = None,
    block_size: Sequence[int] | None = (BLOCK, BLOCK),
    activation_scheme: str | None = "dynamic",
    scale_format: str = "float",
) -> str | None:
    """None where `enable` and `patch` offer a transformers layer of this form to our kernels.

    The values are those of a model's config. Only experts have an `activation`. The last three
    count only with a `quantisation`, which is the config's `quant_method`.
    """
    if quantisation is not None:
        if quantisation != "fp8":
            return f"the weights are quantised by {quantisation}"
        if activation_scheme != "dynamic":
            return "the input's scale is static"
        if tuple(block_size or ()) != (BLOCK, BLOCK):
            return "the scales are not for blocks of 128x128"
        if scale_format != "float":
            return "the scales are not float32"
    if activation is not None and activation not in ACTIVATIONS:
        return "the gate is not one of gemmpick's activations"
    return None
