"""The six GEMMs on torch's kernels. Each gives new tensors for the operands that it writes."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from gemmpick.kernels.experts.by_torch import ACTIVATE, grouped, sort_pairs, weighted_sum
from gemmpick.kernels.experts.problem import DOWN, GATE_UP
from gemmpick.kernels.experts_training.operands import TrainingOperands
from gemmpick.kernels.experts_training.problem import (
    DOWN_INPUT,
    DOWN_WEIGHT,
    GATE_UP_INPUT,
    GATE_UP_WEIGHT,
)
from gemmpick.kernels.grouped_gradient.by_torch import outer_products_by_torch, suits_grouped_kernel

Written = dict[str, Tensor]
# Each takes the gradient of the activation's result, and the activation's input.
_GRADIENTS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "silu": torch.ops.aten.silu_backward,
    "gelu": torch.ops.aten.gelu_backward,
    "gelu_tanh": partial(torch.ops.aten.gelu_backward, approximate="tanh"),
    "relu": partial(torch.ops.aten.threshold_backward, threshold=0),
}


def _times(rows: Tensor, matrices: Tensor, given: TrainingOperands) -> Tensor:
    if suits_grouped_kernel(rows, matrices, len(matrices)):
        return torch._grouped_mm(rows, matrices, given.offsets)
    return grouped(rows, matrices.mT, None, given.offsets, given.offsets_on_host)


def _pairs(given: TrainingOperands) -> Tensor:
    """Of each sorted row. Our kernels leave those after the last offset unwritten."""
    return given.order.clamp(0, len(given.order) - 1)


def _sorted(tokens: Tensor, given: TrainingOperands) -> Tensor:
    return tokens[_pairs(given) // given.weights.shape[1]]


def _gate_up(given: TrainingOperands, activation: str = "silu") -> Written:
    order, places, offsets = sort_pairs(given.ids, len(given.b))
    routing = {"order": order.int(), "places": places, "offsets": offsets}
    given = given._replace(**routing)
    sums = _times(_sorted(given.a, given), given.b.mT, given)
    gate, up = sums.chunk(2, 1)
    return routing | {"c": ACTIVATE[activation](gate) * up, "sums": sums}


def _summed(matrices: Tensor, given: TrainingOperands) -> Written:
    rows = _times(given.a, matrices, given)
    return {"c": weighted_sum(rows, given.weights, given.places).to(rows.dtype)}


def _down_input(given: TrainingOperands, activation: str = "silu") -> Written:
    of_inner, (gate, up) = _times(_sorted(given.a, given), given.b, given), given.sums.chunk(2, 1)
    active, weights = ACTIVATE[activation](gate), given.weights.flatten()[_pairs(given), None]
    inner, places = active * up, given.places.view_as(given.weights)
    of_weights = (of_inner.float() * inner).sum(1)[places].where(places >= 0, 0)
    of_inner.mul_(weights)
    of_sums = torch.cat([_GRADIENTS[activation](of_inner * up, gate), of_inner * active], 1)
    return {"c": of_sums, "of_weights": of_weights, "weighted": inner.mul_(weights)}


def _outer(a: Tensor, b: Tensor, given: TrainingOperands) -> Written:
    c = outer_products_by_torch(a, b, given.offsets, given.offsets_on_host)
    is_empty = given.offsets.diff(prepend=given.offsets.new_zeros(1)) == 0
    return {"c": c.masked_fill_(is_empty[:, None, None], 0)}


def _down(given: TrainingOperands, activation: str = "") -> Written:
    return _summed(given.b.mT, given)


def _gate_up_input(given: TrainingOperands, activation: str = "") -> Written:
    return _summed(given.b, given)


def _down_weight(given: TrainingOperands, activation: str = "") -> Written:
    return _outer(_sorted(given.a, given), given.b, given)


def _gate_up_weight(given: TrainingOperands, activation: str = "") -> Written:
    return _outer(given.a, _sorted(given.b, given), given)


BY_TORCH: dict[str, Callable[..., Written]] = {
    GATE_UP: _gate_up,
    DOWN: _down,
    DOWN_INPUT: _down_input,
    GATE_UP_INPUT: _gate_up_input,
    DOWN_WEIGHT: _down_weight,
    GATE_UP_WEIGHT: _gate_up_weight,
}
