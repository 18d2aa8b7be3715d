"""The custom ops that stand for gemmpick's functions in a compiled graph.

A graph keeps no record of who called a product, so each op offers its own to the hook when it runs.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import CInterpreter, peek_interpreter_stack
from torch.autograd import forward_ad

from gemmpick.kernels.dense.operands import torch_scaled_mm
from gemmpick.runtime import eager, scaled

library = torch.library.Library("gemmpick", "DEF")


def constant_in_graphs(function: Callable[..., Any]) -> Callable[..., Any]:
    """torch.compile calls it once, as it traces. `assume_constant_result` takes seconds to load."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@constant_in_graphs
def _is_exporting() -> bool:
    """Were torch 2.11 to trace this call, it would give True in every compiled function."""
    return torch.compiler.is_exporting()


def takes(a: Tensor, b: Tensor) -> bool:
    """Whether a product of these may run on our kernels, through one of the ops."""
    return are_usable(a, b) and eager.serves(a)


def are_usable(a: Tensor, b: Tensor) -> bool:
    """Subclasses, `torch.func`, forward-mode autograd and exports know only torch's own ops."""
    # Unlike `_are_functorch_transforms_active`, this leaves no node in Dynamo's graph.
    if isinstance(peek_interpreter_stack(), CInterpreter) or forward_ad._current_level >= 0:
        return False
    return eager.is_plain(a) and eager.is_plain(b) and not _is_exporting()


def autocast_dtype(device: torch.device, dtype: torch.dtype) -> torch.dtype:
    eligible = dtype.is_floating_point and dtype != torch.float64 and device.type in ("cuda", "cpu")
    if eligible and torch.is_autocast_enabled(device.type):
        return torch.get_autocast_dtype(device.type)
    return dtype


def autocast(x: Tensor | None) -> Tensor | None:
    return None if x is None else x.to(autocast_dtype(x.device, x.dtype))


def define(schema: str, real: Callable[..., Tensor], by_torch: Callable[..., Tensor]) -> Any:
    """An op that also takes an instance's name. `by_torch` gives the result's shape and dtype."""
    name = library.define(
        f"{schema[:-1]}, str? instance) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,)
    )
    library.impl(name, lambda *given: real(*given).contiguous(), "CompositeExplicitAutograd")

    def fake(*given: Any) -> Tensor:
        result = by_torch(*given[:-1])
        return result.new_empty(result.shape)

    torch.library.register_fake(f"gemmpick::{name}", fake, lib=library)
    return getattr(torch.ops.gemmpick, name).default


def _fake_scaled_mm(a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    bias, scale_a, scale_b, out_dtype, _ = rest
    if not scaled.has_block_scales(a, b, scale_a, scale_b):
        return torch_scaled_mm(a, b, None, *rest)
    scaled.check_blocks(a, b, None, bias, scale_a, scale_b, out_dtype)
    return a.new_empty(a.shape[0], b.shape[1], dtype=out_dtype)


matmul = define(
    "matmul(Tensor a, Tensor b)",
    lambda a, b, instance: eager.offer(instance, eager.matmul, a, b, None),
    torch.matmul,
)
linear = define(
    "linear(Tensor x, Tensor weight, Tensor? bias)",
    eager.linear,
    torch._C._nn.linear,
)
scaled_mm = define(
    "scaled_mm(Tensor a, Tensor b, Tensor? bias, Tensor scale_a, Tensor scale_b, "
    "ScalarType out_dtype, bool use_fast_accum)",
    lambda a, b, *rest: eager.offer(rest[-1], eager.scaled_mm, a, b, None, *rest[:-1]),
    _fake_scaled_mm,
)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.bias_shape = getattr(inputs[2], "shape", None)


def _gradients(is_linear: bool, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """Gives every gradient, since the compiler drops those that nothing uses."""
    given_a, given_b = a, b = ctx.saved_tensors
    of_bias = None if ctx.bias_shape is None else grad.sum_to_size(ctx.bias_shape)
    grad, b = (grad[..., None], b[:, None]) if b.dim() == 1 else (grad, b.mT if is_linear else b)
    grad, a = (grad.unsqueeze(-2), a[None]) if a.dim() == 1 else (grad, a)
    of_a = matmul(grad, b.mT, None).sum_to_size(given_a.shape)
    if b.dim() == 2:
        a, grad = a.flatten(0, -2), grad.flatten(0, -2)
    # As torch does, give the gradient the strides of a transposed weight.
    by_rows = b.stride(-1) == 1
    of_b = matmul(a.mT, grad, None) if by_rows else matmul(grad.mT, a, None).mT
    of_b = (of_b.mT if is_linear or given_b.dim() == 1 else of_b).sum_to_size(given_b.shape)
    return (of_a, of_b, of_bias, None)[: 3 + is_linear]


for _op in (matmul, linear):
    _backward = partial(_gradients, _op is linear)
    torch.library.register_autograd(_op, _backward, setup_context=_remember, lib=library)
