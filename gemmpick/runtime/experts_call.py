"""`gemmpick.experts`, called eagerly or traced by torch.compile."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.key import Key
from gemmpick.kernels.backends.plan import Runner
from gemmpick.kernels.experts import by_torch
from gemmpick.kernels.experts.operands import ExpertsForm, ExpertsOperands, Gate
from gemmpick.kernels.grouped.product import CLAMPED_SWIGLU
from gemmpick.runtime import experts_training, hook, invariance, recording, router, settings
from gemmpick.runtime.experts_tensors import (
    FP8_DTYPE,
    NEEDS_GRADIENTS,
    Tensors,
    is_traced,
    keys_of,
    mistake,
    obstacle,
    obstacle_in_memory,
    packed,
)

Named = Instance | str | None
Runners = Sequence[Runner | None]  # for each GEMM. None is torch.
BY_TORCH = None, None
_ACTIVATIONS = *by_torch.ACTIVATE, CLAMPED_SWIGLU
_PLAIN = Gate()


def experts(
    x: Tensor,
    gate_up: Tensor,
    down: Tensor,
    expert_ids: Tensor,
    expert_weights: Tensor,
    *,
    gate_up_scale: Tensor | None = None,
    down_scale: Tensor | None = None,
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    activation: str = "silu",
    interleaved: bool = False,
    alpha: float | None = None,
    limit: float | None = None,
    instance: Named | tuple[Named, Named] = None,
) -> Tensor:
    """A mixture-of-experts layer: for each token, the weighted sum of its experts' outputs.

    x: [tokens, hidden], as is the result.
    gate_up: [experts, 2 * intermediate, hidden], with the gate's rows first.
    down: [experts, hidden, intermediate].
    expert_ids, expert_weights: [tokens, top_k]. An id that is no expert's adds nothing.
    gate_up_scale, down_scale: for fp8 matrices, a float32 for each 128x128 block or each row.
    gate_up_bias, down_bias: [experts, 2 * intermediate] and [experts, hidden], of x's dtype.
    activation: "silu", "gelu", "gelu_tanh", "relu" or "clamped_swiglu".
    interleaved: whether the gate's rows are the even ones of `gate_up`, not the first half.
    alpha, limit: those of "clamped_swiglu", by default 1.702 and 7.
    instance: the one to run in both GEMMs, or a pair. None stands for the pick.
    """
    optional = gate_up_scale, down_scale, gate_up_bias, down_bias
    given = Tensors(x, gate_up, down, expert_ids, expert_weights, *optional)
    if message := mistake(given):
        raise InputError(message)
    gate = _checked_gate(activation, interleaved, alpha=alpha, limit=limit)
    is_pair = isinstance(instance, tuple | list) and not isinstance(instance, Instance)
    named: Any = instance if is_pair else (instance, instance)
    if len(named) != 2:
        raise InputError(f"instance must be one for both GEMMs or a pair, not {len(named)}")
    names = [each.name if isinstance(each, Instance) else each for each in named]
    reason = obstacle(given)
    if reason == NEEDS_GRADIENTS and names == [None, None]:
        reason = experts_training.why_not(given, gate)
        if not reason:
            return experts_training.run(given, activation)
    if reason:
        return run(given, gate, _refused(given, reason, names))
    if is_traced():
        return traced(*given, activation, *names, *gate[1:])
    return run(given, gate, runners_for(given, gate, names))


def _checked_gate(activation: str, interleaved: bool, **numbers: float | None) -> Gate:
    if not isinstance(activation, str) or activation not in _ACTIVATIONS:
        raise InputError(f"activation must be {' or '.join(_ACTIVATIONS)}, not {activation!r}")
    if not isinstance(interleaved, bool):
        raise InputError(f"interleaved must be True or False, not {interleaved!r}")
    stated = {name: number for name, number in numbers.items() if number is not None}
    for name, number in stated.items():
        if activation != CLAMPED_SWIGLU:
            raise InputError(f"{name} is only for the activation {CLAMPED_SWIGLU}")
        if not (isinstance(number, int | float) and 0 < number < math.inf):
            raise InputError(f"{name} must be a finite number above 0, not {number!r}")
    return Gate(activation, interleaved, **{name: float(x) for name, x in stated.items()})


def _traced(
    x: Tensor, gate_up: Tensor, down: Tensor, expert_ids: Tensor, expert_weights: Tensor,
    gate_up_scale: Tensor | None, down_scale: Tensor | None,
    gate_up_bias: Tensor | None, down_bias: Tensor | None, activation: str,
    gate_up_instance: str | None, down_instance: str | None,
    interleaved: bool = False, alpha: float = _PLAIN.alpha, limit: float = _PLAIN.limit,
) -> Tensor:  # fmt: skip
    optional = gate_up_scale, down_scale, gate_up_bias, down_bias
    given = Tensors(x, gate_up, down, expert_ids, expert_weights, *optional)
    gate = Gate(activation, interleaved, alpha, limit)
    return run(
        given, gate, runners_for(given, gate, (gate_up_instance, down_instance))
    ).contiguous()


traced = torch.library.custom_op("gemmpick::experts", _traced, mutates_args=())
traced.register_fake(lambda x, *_, **__: x.new_empty(x.shape))


def _refused(
    given: Tensors, reason: str, names: Sequence[str | None], keys: Sequence[Key] | None = None
) -> Runners:
    """Leave to torch tensors that no kernel takes, unless the call names a kernel."""
    if settings.current.enabled:
        for name in names:
            if name not in (None, VENDOR.name):
                raise InputError(f"{name} cannot run these tensors: {reason}")
        if None in names:
            invariance.check_fallback("a layer of experts", given.x, reason)
        if not is_traced():  # where sizes may be symbols
            for key in keys or keys_of(given):
                hook.counts[key, None, reason] += 1
    return BY_TORCH


def runners_for(
    given: Tensors, gate: Gate, names: Sequence[str | None], keys: Sequence[Key] | None = None
) -> Runners:
    """For tensors with no `obstacle`. `coverage` counts the call, by default under `keys_of`."""
    if not (given.x.numel() and given.expert_ids.numel()):
        return BY_TORCH
    if reason := obstacle_in_memory(given) or _obstacle_in_form(given, gate):
        return _refused(given, reason, names, keys)
    widths = given.expert_ids.dtype != torch.int32, given.expert_weights.dtype != given.x.dtype
    forms = (
        ExpertsForm(
            gate, b.stride(), () if of_b is None else of_b.stride(), *widths, bias is not None
        )
        for b, of_b, bias in (
            (given.gate_up, given.gate_up_scale, given.gate_up_bias),
            (given.down, given.down_scale, given.down_bias),
        )
    )
    with torch.cuda.device(device := given.x.get_device()):  # which does nothing for -1
        recording.note(*(keys := keys or keys_of(given)))
        calls = zip(keys, forms, names, strict=True)
        return [router.runner(key, device, form, name) for key, form, name in calls]


def _obstacle_in_form(given: Tensors, gate: Gate) -> str | None:
    if given.gate_up.dtype != FP8_DTYPE:
        return None
    has_bias = given.gate_up_bias is not None or given.down_bias is not None
    if has_bias or gate.interleaved or gate.activation == CLAMPED_SWIGLU:
        return "the kernels for fp8 take no bias, interleaved rows or clamping"
    return None


def run(given: Tensors, gate: Gate, runners: Runners) -> Tensor:
    x, gate_up, down, ids, weights, gate_up_scale, down_scale, *biases = given
    gate_up_bias, down_bias = (None if each is None else each.contiguous() for each in biases)
    first, second = runners
    if ids.dtype != torch.int32:
        ids = ids.long()
    if first or second:
        weights = weights if weights.dtype == x.dtype else weights.float()
        x, ids, weights = packed(x), ids.contiguous(), weights.contiguous()
    with torch.cuda.device(x.get_device() if x.is_cuda else -1):
        if first:
            inner = x.new_empty(ids.numel(), down.shape[2])
            places, offsets = (x.new_empty(n, dtype=torch.int32) for n in (ids.numel(), len(down)))
            routing = ids, weights, places, offsets
            first(ExpertsOperands(x, gate_up, inner, gate_up_scale, *routing, bias=gate_up_bias))
        else:
            inner, places, offsets = by_torch.gate_up(
                x, gate_up, gate_up_scale, ids, gate, bias=gate_up_bias
            )
        if not second:
            return by_torch.down(inner, down, down_scale, weights, places, offsets, bias=down_bias)
        out, routing = x.new_empty(x.shape), (ids, weights, places, offsets)
        second(ExpertsOperands(packed(inner), down, out, down_scale, *routing, bias=down_bias))
        return out
