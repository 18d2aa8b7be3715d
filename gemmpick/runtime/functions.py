"""The public products, called eagerly or traced by torch.compile."""

import torch
from torch import Tensor
from torch._C._nn import linear as torch_linear
from torch.compiler import is_dynamo_compiling

from gemmpick.core.instance import Instance
from gemmpick.kernels.dense.operands import torch_scaled_mm
from gemmpick.kernels.dense.panels import is_preshuffled
from gemmpick.runtime import eager, grouped, ops


def matmul(
    a: Tensor, b: Tensor, *, out: Tensor | None = None, instance: Instance | str | None = None
) -> Tensor:
    """As `torch.matmul`, on the picked kernel or on `instance`."""
    if not is_dynamo_compiling():
        return eager.offer(instance, eager.matmul, a, b, out)
    if out is None and ops.takes(a, b):
        return ops.matmul(ops.autocast(a), ops.autocast(b), _name(instance))
    return torch.matmul(a, b, out=out)


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    instance: Instance | str | None = None,
) -> Tensor:
    """As `torch.nn.functional.linear`, on the picked kernel or on `instance`."""
    if not is_dynamo_compiling():
        return eager.linear(x, weight, bias, instance)
    if ops.takes(x, weight):
        cast = ops.autocast
        return ops.linear(cast(x), cast(weight), cast(bias), _name(instance))
    return torch_linear(x, weight, bias)


def scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    *,
    bias: Tensor | None = None,
    out_dtype: torch.dtype = torch.bfloat16,
    fast_accum: bool = False,
    out: Tensor | None = None,
    instance: Instance | str | None = None,
) -> Tensor:
    """As `torch._scaled_mm`: fp8 inputs, with a scale for each tensor or each row and column.

    Or with scales of [M, K/128] and [K/128, N/128], rounded up, in any strides.
    """
    rest = bias, scale_a, scale_b, out_dtype, bool(fast_accum)
    # A dispatch mode gets the op too, as it would otherwise copy a preshuffled weight back.
    if is_dynamo_compiling() or (torch._C._len_torch_dispatch_stack() and is_preshuffled(b)):
        needs_gradient = torch.is_grad_enabled() and (a.requires_grad or b.requires_grad)
        if out is None and ops.takes(a, b) and not needs_gradient:
            return ops.scaled_mm(a, b, *rest, _name(instance))
        return torch_scaled_mm(a, b, out, *rest)
    return eager.offer(instance, eager.scaled_mm, a, b, out, *rest)


def grouped_mm(
    a: Tensor, b: Tensor, offs: Tensor, *, instance: Instance | str | None = None
) -> Tensor:
    """As `torch.nn.functional.grouped_mm`, for `a` of [rows, K] and `b` of [groups, K, N].

    Group `i` ends before row `offs[i]`. Rows after the last group are zeros, in `a.grad` too.
    """
    grouped.check(a, b, offs)
    offs = offs.contiguous()
    needs_gradient = torch.is_grad_enabled() and (a.requires_grad or b.requires_grad)
    if (needs_gradient or is_dynamo_compiling()) and ops.are_usable(a, b):
        return grouped.traced(a, b, offs, _name(instance))
    if needs_gradient:  # torch's own gradient of `a` is undefined after the last group
        a = a.masked_fill(grouped.ungrouped_rows(a, offs), 0)
    if is_dynamo_compiling():
        return torch._grouped_mm(a, b, offs).masked_fill(grouped.ungrouped_rows(a, offs), 0)
    return grouped.product(a, b, offs, instance)


def _name(instance: Instance | str | None) -> str | None:
    return instance.name if isinstance(instance, Instance) else instance
