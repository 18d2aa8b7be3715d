"""The backward pass of `matmul` and `linear`, for eager calls and for the custom ops."""

from collections.abc import Callable
from typing import Any

from torch import Tensor


def remember(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None) -> None:
    """As torch does, keep an operand only if the other one's gradient needs it."""
    ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)
    ctx.a_shape, ctx.b_shape = a.shape, b.shape
    ctx.bias_shape = bias.shape if bias is not None and bias.requires_grad else None


def gradients(
    ctx: Any, grad: Tensor, multiply: Callable[[Tensor, Tensor], Tensor], transposed: bool
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """Of A, B and the bias. `transposed` says that B was given as a weight."""
    a, b = ctx.saved_tensors
    a_shape, b_shape = ctx.a_shape, ctx.b_shape
    of_a = of_b = None
    of_bias = None if ctx.bias_shape is None else grad.sum_to_size(ctx.bias_shape)
    if 0 in grad.stride():  # as after `sum`; no kernel reads an expanded matrix
        grad = grad.contiguous()
    # A vector is a matrix of one row, or of one column.
    grad = grad.unsqueeze(-1) if len(b_shape) == 1 else grad
    grad = grad.unsqueeze(-2) if len(a_shape) == 1 else grad
    if b is not None:
        weight = b.unsqueeze(0) if b.dim() == 1 else b if transposed else b.mT
        of_a = multiply(grad, weight).sum_to_size(a_shape)
    if a is not None:
        a = a.unsqueeze(0) if a.dim() == 1 else a
        if len(b_shape) <= 2:
            a, grad = a.flatten(0, -2), grad.flatten(0, -2)
        by_rows = transposed or len(b_shape) == 1
        of_b = (multiply(grad.mT, a) if by_rows else multiply(a.mT, grad)).sum_to_size(b_shape)
    return of_a, of_b, of_bias
