"""`gemmpick.experts`, called eagerly or traced by torch.compile."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from gemmpick.core.dtypes import FULL_ALIGNMENT
from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.kernels.backends.plan import Runner
from gemmpick.kernels.experts import by_torch
from gemmpick.kernels.experts.operands import ExpertsForm, ExpertsOperands
from gemmpick.runtime import hook, invariance, recording, router, settings
from gemmpick.runtime.experts_tensors import (
    Tensors,
    keys_of,
    mistake,
    obstacle,
    obstacle_in_memory,
)

Named = Instance | str | None
Runners = Sequence[Runner | None]  # for each GEMM. None is torch.
BY_TORCH = None, None


def experts(
    x: Tensor,
    gate_up: Tensor,
    down: Tensor,
    expert_ids: Tensor,
    expert_weights: Tensor,
    *,
    gate_up_scale: Tensor | None = None,
    down_scale: Tensor | None = None,
    activation: str = "silu",
    instance: Named | tuple[Named, Named] = None,
) -> Tensor:
    """A mixture-of-experts layer: for each token, the weighted sum of its experts' outputs.

    x: [tokens, hidden], as is the result.
    gate_up: [experts, 2 * intermediate, hidden], with the gate's rows first.
    down: [experts, hidden, intermediate].
    expert_ids, expert_weights: [tokens, top_k]. An id that is no expert's adds nothing.
    gate_up_scale, down_scale: for fp8 matrices, a float32 for each 128x128 block.
    activation: "silu", "gelu", "gelu_tanh" or "relu".
    instance: the one to run in both GEMMs, or a pair. None stands for the pick.
    """
    given = Tensors(x, gate_up, down, expert_ids, expert_weights, gate_up_scale, down_scale)
    if message := mistake(given):
        raise InputError(message)
    if not isinstance(activation, str) or activation not in by_torch.ACTIVATE:
        raise InputError(f"activation must be {' or '.join(by_torch.ACTIVATE)}, not {activation!r}")
    is_pair = isinstance(instance, tuple | list) and not isinstance(instance, Instance)
    named: Any = instance if is_pair else (instance, instance)
    if len(named) != 2:
        raise InputError(f"instance must be one for both GEMMs or a pair, not {len(named)}")
    names = [each.name if isinstance(each, Instance) else each for each in named]
    if reason := obstacle(given):
        return run(given, activation, _refused(given, reason, names))
    if is_traced():
        return traced(*given, activation, *names)
    return run(given, activation, runners_for(given, activation, names))


def is_traced() -> bool:
    """Whether a compiler, a tracer or a dispatch mode is watching. They see only ops."""
    return (
        is_dynamo_compiling() or torch.jit.is_tracing() or torch._C._len_torch_dispatch_stack() > 0
    )


def _traced(
    x: Tensor, gate_up: Tensor, down: Tensor, expert_ids: Tensor, expert_weights: Tensor,
    gate_up_scale: Tensor | None, down_scale: Tensor | None, activation: str,
    gate_up_instance: str | None, down_instance: str | None,
) -> Tensor:  # fmt: skip
    given = Tensors(x, gate_up, down, expert_ids, expert_weights, gate_up_scale, down_scale)
    runners = runners_for(given, activation, (gate_up_instance, down_instance))
    return run(given, activation, runners).contiguous()


traced = torch.library.custom_op("gemmpick::experts", _traced, mutates_args=())
traced.register_fake(lambda x, *_: x.new_empty(x.shape))


def _refused(given: Tensors, reason: str, names: Sequence[str | None]) -> Runners:
    """Leave to torch tensors that no kernel takes, unless the call names a kernel."""
    if settings.current.enabled:
        for name in names:
            if name not in (None, VENDOR.name):
                raise InputError(f"{name} cannot run these tensors: {reason}")
        if None in names:
            invariance.check_fallback("a layer of experts", given.x, reason)
        if not is_traced():  # where sizes may be symbols
            for key in keys_of(given):
                hook.counts[key, None, reason] += 1
    return BY_TORCH


def runners_for(given: Tensors, activation: str, names: Sequence[str | None]) -> Runners:
    """For tensors with no `obstacle`. `coverage` counts the call."""
    if not (given.x.numel() and given.expert_ids.numel()):
        return BY_TORCH
    if reason := obstacle_in_memory(given):
        return _refused(given, reason, names)
    widths = given.expert_ids.dtype != torch.int32, given.expert_weights.dtype != given.x.dtype
    forms = (
        ExpertsForm(activation, matrices.stride(), () if scale is None else scale.stride(), *widths)
        for matrices, scale in (
            (given.gate_up, given.gate_up_scale),
            (given.down, given.down_scale),
        )
    )
    with torch.cuda.device(device := given.x.get_device()):  # which does nothing for -1
        recording.note(*(keys := keys_of(given)))
        calls = zip(keys, forms, names, strict=True)
        return [router.runner(key, device, form, name) for key, form, name in calls]


def run(given: Tensors, activation: str, runners: Runners) -> Tensor:
    x, gate_up, down, ids, weights, gate_up_scale, down_scale = given
    first, second = runners
    if ids.dtype != torch.int32:
        ids = ids.long()
    if first or second:
        weights = weights if weights.dtype == x.dtype else weights.float()
        x, ids, weights = _packed(x), ids.contiguous(), weights.contiguous()
    with torch.cuda.device(x.get_device() if x.is_cuda else -1):
        if first:
            inner = x.new_empty(ids.numel(), down.shape[2])
            places, offsets = (x.new_empty(n, dtype=torch.int32) for n in (ids.numel(), len(down)))
            first(ExpertsOperands(x, gate_up, inner, gate_up_scale, ids, weights, places, offsets))
        else:
            inner, places, offsets = by_torch.gate_up(x, gate_up, gate_up_scale, ids, activation)
        if not second:
            return by_torch.down(inner, down, down_scale, weights, places, offsets)
        out = x.new_empty(x.shape)
        second(
            ExpertsOperands(_packed(inner), down, out, down_scale, ids, weights, places, offsets)
        )
        return out


def _packed(rows: Tensor) -> Tensor:
    if rows.is_contiguous() and not rows.data_ptr() % FULL_ALIGNMENT:
        return rows
    return rows.clone(memory_format=torch.contiguous_format)
