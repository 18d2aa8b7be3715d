"""A call of `experts` that needs gradients, as a forward op and a backward op."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR
from gemmpick.core.key import Key
from gemmpick.kernels.experts import by_torch
from gemmpick.kernels.experts.operands import Gate
from gemmpick.kernels.experts.operation import SIZES
from gemmpick.kernels.experts.problem import DOWN, GATE_UP
from gemmpick.kernels.experts_training.by_torch import BY_TORCH
from gemmpick.kernels.experts_training.operands import TrainingForm, TrainingOperands, new_outputs
from gemmpick.kernels.experts_training.operation import OPERATION
from gemmpick.kernels.experts_training.problem import (
    DOWN_INPUT,
    DOWN_WEIGHT,
    GATE_UP_INPUT,
    GATE_UP_WEIGHT,
    GEMMS,
    TrainingGemm,
)
from gemmpick.runtime import hook, ops, ranking, recording, router, settings
from gemmpick.runtime.experts_tensors import (
    NEEDS_GRADIENTS,
    Tensors,
    is_traced,
    obstacle_in_memory,
    packed,
)
from gemmpick.runtime.selectors import card_of, selector_of
from gemmpick.selector import Selector
from gemmpick.serving import no_selector

_OF_GRADIENTS = GATE_UP_INPUT, GATE_UP_WEIGHT, DOWN_WEIGHT  # those of x, gate_up and down


def why_not(given: Tensors, gate: Gate) -> str | None:
    """For a call whose obstacle is `NEEDS_GRADIENTS`. None where `run` is to run it."""
    reason = _obstacle(given, gate)
    return reason and f"{NEEDS_GRADIENTS}, and {reason}"


def _obstacle(given: Tensors, gate: Gate) -> str | None:
    x, matrices = given.x, (given.gate_up, given.down)
    is_plain = gate.activation in by_torch.ACTIVATE and not gate.interleaved
    if not is_plain or any(each is not None for each in given[5:]):
        return "the backward takes no fp8, bias, interleaved rows or clamping"
    if reason := _why_off(device := x.device.index if x.is_cuda else -1):
        return reason
    if not (x.numel() and given.expert_ids.numel() and given.down.numel()):
        return "an empty product runs no kernel"
    if not all(each.is_contiguous() for each in matrices):
        return "the backward needs contiguous matrices"
    if is_traced():  # where sizes may be symbols
        return None
    keys = _keys((*given.expert_ids.shape, *given.down.shape), x.dtype)
    if reason := OPERATION.refusal(keys[GATE_UP]) or obstacle_in_memory(given):
        return reason
    selector = selector_of(OPERATION.name, gpu := card_of(device))
    ranked = (ranking.required(x, gpu) or _picks(x, gpu, device, selector) for x in keys.values())
    return None if any(x.instances[0] != VENDOR for x in ranked) else "torch is every GEMM's pick"


@lru_cache(2**12)
def _picks(key: Key, gpu: Gpu, device: int, selector: Selector | None) -> ranking.Ranked:
    """The selector is an argument so that a new one is asked again."""
    return ranking.picks(key, gpu, device)


@ops.constant_in_graphs
def _why_off(device: int) -> str | None:
    gpu, current = card_of(device), settings.current
    if current.batch_invariant:
        return "the kernels of training are not batch-invariant"
    is_pinned = any(each.operation == OPERATION.name for each in current.pins)
    if not (is_pinned or selector_of(OPERATION.name, gpu)):
        return no_selector(OPERATION.name, gpu)
    return None if hook.is_ready() else "gemmpick is disabled"


def run(given: Tensors, activation: str) -> Tensor:
    x, gate_up, down, ids, weights = given[:5]
    needs = [each.requires_grad for each in (x, gate_up, down)]
    layer = _forward_op if is_traced() else _EagerLayer.apply
    return layer(x, gate_up, down, weights.float(), ids.long(), activation, needs)[0]


@lru_cache(2**12)
def _keys(sizes: tuple[int, ...], dtype: torch.dtype) -> dict[str, Key]:
    named = dict(zip(SIZES, sizes, strict=True))
    return {gemm: OPERATION.problem(**named, dtype=dtype, gemm=gemm) for gemm in GEMMS}


def _multiply(key: Key, form: TrainingForm, given: TrainingOperands) -> TrainingOperands:
    """Runs the key's pick, and gives the operands with those that it wrote."""
    gemm, device = TrainingGemm.of(key), given.a.get_device()
    with torch.cuda.device(device):
        if runner := router.runner(key, device, form, None):
            runner(given := given._replace(**new_outputs(gemm, form, given.a)))
            return given
        with torch.autocast(given.a.device.type, enabled=False):
            return given._replace(**BY_TORCH[gemm.gemm](given, form.activation))


def _forward(
    x: Tensor, gate_up: Tensor, down: Tensor, weights: Tensor, ids: Tensor, activation: str,
    needs: Sequence[bool],
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    """The result, and what is kept for the backward. `needs` is as for `_backward`."""
    keys, form = _keys((*ids.shape, *down.shape), x.dtype), TrainingForm(activation)
    # The backward may run on another thread, which a recording does not follow.
    needed = (gemm for gemm, is_needed in zip(_OF_GRADIENTS, needs, strict=True) if is_needed)
    if not OPERATION.refusal(keys[GATE_UP]):
        recording.note(*(keys[gemm] for gemm in (GATE_UP, DOWN, DOWN_INPUT, *needed)))
    routing = {"ids": ids.contiguous(), "weights": weights.contiguous()}
    first = _multiply(keys[GATE_UP], form, TrainingOperands(packed(x), packed(gate_up), **routing))
    out = _multiply(keys[DOWN], form, first._replace(a=first.c, b=packed(down))).c
    return out, first.sums, first.order, first.places, first.offsets


def _fake_forward(x: Tensor, gate_up: Tensor, _: Tensor, weights: Tensor, *__: Any) -> Any:
    pairs, (experts, rows, _length) = weights.numel(), gate_up.shape
    routing = (x.new_empty(count, dtype=torch.int32) for count in (pairs, pairs, experts))
    return x.new_empty(x.shape), x.new_empty(pairs, rows), *routing


def _backward(
    x: Tensor, gate_up: Tensor, down: Tensor, weights: Tensor, sums: Tensor, order: Tensor,
    places: Tensor, offsets: Tensor, grad: Tensor, activation: str, needs: Sequence[bool],
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    """The gradients of the first four. Those of the first three are empty unless in `needs`."""
    keys, (needs_x, needs_gate_up, needs_down) = (
        _keys((*weights.shape, *down.shape), x.dtype),
        needs,
    )
    form, grad = TrainingForm(activation, needs_down), packed(grad)
    kept = {"sums": packed(sums), "weights": weights.contiguous()}
    given = TrainingOperands(
        grad, packed(down), order=order, places=places, offsets=offsets, **kept
    )
    given = _multiply(keys[DOWN_INPUT], form, given)
    of_x, of_gate_up, of_down = (x.new_empty(0) for _ in needs)
    if needs_down:
        of_down = _multiply(keys[DOWN_WEIGHT], form, given._replace(b=given.weighted)).c
    given = given._replace(a=given.c, weighted=None)
    if needs_x:  # the rows have their weights already
        unweighted = given._replace(b=packed(gate_up), weights=torch.ones_like(given.weights))
        of_x = _multiply(keys[GATE_UP_INPUT], form, unweighted).c
    if needs_gate_up:
        of_gate_up = _multiply(keys[GATE_UP_WEIGHT], form, given._replace(b=packed(x))).c
    return of_x, of_gate_up, of_down, given.of_weights


def _fake_backward(*given: Any) -> Any:
    wanted = zip(given[:4], (*given[-1], True), strict=True)
    return tuple(each.new_empty(each.shape if is_needed else 0) for each, is_needed in wanted)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:5], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.activation = inputs[5]


def _gradients(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    (*inputs, ids, sums, order, places, offsets), needs = (
        ctx.saved_tensors,
        ctx.needs_input_grad[:4],
    )
    found: Sequence[Tensor | None]
    if grad is None:
        found = [None] * len(needs)
    elif torch.is_grad_enabled():
        found = _differentiable_gradients(inputs, ids, Gate(ctx.activation), grad)
    else:
        backward: Any = _backward_op if is_traced() else _backward
        found = backward(*inputs, sums, order, places, offsets, grad, ctx.activation, needs[:3])
    return (
        *(x if needed else None for x, needed in zip(found, needs, strict=True)),
        None,
        None,
        None,
    )


def _differentiable_gradients(
    inputs: list[Tensor], ids: Tensor, gate: Gate, grad: Tensor
) -> list[Tensor | None]:
    """For a double backward, torch runs the layer again."""
    # The weights may come from x. Through views, x's gradient leaves out that path.
    x, gate_up, down, weights = views = [each.view_as(each) for each in inputs]
    inner, places, offsets = by_torch.gate_up(x, gate_up, None, ids, gate)
    out = by_torch.down(inner, down, None, weights, places, offsets)
    trained = [each for each in views if each.requires_grad]
    found = iter(torch.autograd.grad(out, trained, grad, create_graph=True))
    return [next(found) if each.requires_grad else None for each in views]


class _EagerLayer(torch.autograd.Function):
    """What the two ops do, without the host's time for dispatching them."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
        _remember(ctx, inputs, output := _forward(*inputs))
        return output

    backward = staticmethod(_gradients)


_forward_op = torch.library.custom_op("gemmpick::experts_forward", _forward, mutates_args=())
_backward_op = torch.library.custom_op("gemmpick::experts_backward", _backward, mutates_args=())
_forward_op.register_fake(_fake_forward)
_backward_op.register_fake(_fake_backward)
_forward_op.register_autograd(_gradients, setup_context=_remember)
