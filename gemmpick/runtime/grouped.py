"""The checks, the product and the gradients of `grouped_mm`.

torch's own formula refuses an expanded gradient, such as a sum's, and compiles only for bfloat16.
"""

from typing import Any

import torch
from torch import Tensor

from gemmpick.core.errors import InputError
from gemmpick.core.instance import Instance
from gemmpick.runtime import eager, ops


def check(a: Tensor, b: Tensor, offs: Tensor) -> None:
    for name, x, dims in (("a", a, 2), ("b", b, 3), ("offs", offs, 1)):
        if not isinstance(x, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(x).__name__}")
        if x.dim() != dims:
            raise InputError(f"{name} must be {dims}-D, not of shape {list(x.shape)}")
        if x.device != a.device:
            raise InputError(f"{name} is on {x.device}, and a on {a.device}")
    if a.dtype not in (torch.bfloat16, torch.float16, torch.float32):
        raise InputError(f"a must be bfloat16, float16 or float32, not {a.dtype}")
    if b.dtype != a.dtype:
        raise InputError(f"b must be {a.dtype}, as a is, not {b.dtype}")
    if b.shape[1] != a.shape[1]:
        raise InputError(f"b must have the shape [groups, {a.shape[1]}, N], not {list(b.shape)}")
    if offs.dtype != torch.int32:
        raise InputError(f"offs must be int32, not {offs.dtype}")
    if offs.shape[0] != b.shape[0]:
        raise InputError(f"offs must hold {b.shape[0]} ends, one for each matrix of b")


def product(a: Tensor, b: Tensor, offs: Tensor, instance: Instance | str | None) -> Tensor:
    """Our kernels write zeros after the last group. torch's leave those rows unwritten."""
    before = eager.launches()
    result = eager.offer(instance, torch._grouped_mm, a, b, offs)
    return result if eager.launches() > before else result.masked_fill_(ungrouped_rows(a, offs), 0)


def ungrouped_rows(a: Tensor, offs: Tensor) -> Tensor:
    """A column that is true after the last group. It is made with no wait for the card."""
    return torch.arange(a.shape[0], device=a.device)[:, None] >= (offs.max() if len(offs) else 0)


def _outer_products(left: Tensor, right: Tensor, offs: Tensor, _: None) -> Tensor:
    """`left.T @ right` over each group's rows. A group with none gets zeros."""
    before = eager.launches()
    result = eager.offer(None, torch._grouped_mm, left.mT, right, offs)
    if eager.launches() > before:
        return result
    is_empty = offs.diff(prepend=offs.new_zeros(1)) <= 0
    return result.masked_fill_(is_empty[:, None, None], 0)


traced = ops.define(
    "grouped_mm(Tensor a, Tensor b, Tensor offs)",
    product,
    lambda a, b, offs: a.new_empty(a.shape[0], b.shape[2]),
)
_outer = ops.define(
    "grouped_outer_products(Tensor left, Tensor right, Tensor offs)",
    _outer_products,
    lambda left, right, offs: left.new_empty(offs.shape[0], left.shape[1], right.shape[1]),
)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])


def _packed(grad: Tensor) -> Tensor:
    """`contiguous` alone would keep an empty tensor's strides of zero."""
    return grad.contiguous() if grad.numel() else grad.new_empty(grad.shape)


def _product_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (a, b, offs), grad, of_b = ctx.saved_tensors, _packed(grad), None
    of_a = traced(grad, b.mT, offs, None) if ctx.needs_input_grad[0] else None
    if ctx.needs_input_grad[1]:  # as torch does, in the strides of b
        of_b = _outer(a, grad, offs, None) if b.stride(2) == 1 else _outer(grad, a, offs, None).mT
    return of_a, of_b, None, None


def _outer_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (left, right, offs), grad = ctx.saved_tensors, _packed(grad)
    return traced(right, grad.mT, offs, None), traced(left, grad, offs, None), None, None


for _op, _backward in ((traced, _product_gradients), (_outer, _outer_gradients)):
    torch.library.register_autograd(_op, _backward, setup_context=_remember, lib=ops.library)
