"""The public products."""

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from gemmpick.problem import VENDOR, Instance
from gemmpick.runtime import ops
from gemmpick.runtime.autocast import autocast
from gemmpick.runtime.choice import obstacle
from gemmpick.runtime.eager import Named, attempt, needs_gradient, serves
from gemmpick.runtime.geometry import UnsupportedError
from gemmpick.runtime.products import LINEAR, MATMUL, SCALED_MM, torch_linear
from gemmpick.runtime.request import Request, card_of
from gemmpick.runtime.settings import space


def matmul(
    a: Tensor, b: Tensor, *, out: Tensor | None = None, instance: Instance | str | None = None
) -> Tensor:
    """As `torch.matmul`, on the picked kernel or on `instance`."""
    if not is_dynamo_compiling():
        if (result := attempt(MATMUL, (a, b, out), (), instance, out is None)) is not None:
            return result
    elif out is None and _is_for_op(a, b):
        return ops.matmul(autocast(a), autocast(b), _name(instance))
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
        result = attempt(LINEAR, (x, weight, None, bias), (), instance, bias is None)
        if result is not None:
            return result
    elif _is_for_op(x, weight):
        return ops.linear(autocast(x), autocast(weight), autocast(bias), _name(instance))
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
    """As `torch._scaled_mm`: fp8 inputs, with a scale for each tensor or each row and column."""
    tensors, options = (a, b, out, bias, scale_a, scale_b), (out_dtype, bool(fast_accum))
    if not is_dynamo_compiling():
        form = options, out is None, bias is None, getattr(scale_b, "shape", None)
        if (result := attempt(SCALED_MM, tensors, options, instance, form)) is not None:
            return result
    elif out is None and _is_for_op(a, b) and not needs_gradient(tensors):
        return ops.scaled_mm(a, b, bias, scale_a, scale_b, *options, _name(instance))
    return SCALED_MM.by_torch(*tensors, *options)


def candidates(a: Tensor, b: Tensor) -> list[Instance]:
    """Every instance that can multiply these tensors, torch's own call included."""
    request = Request(a, b)
    if a.dtype == torch.float8_e4m3fn:
        scale = a.new_ones((), dtype=torch.float32)
        request = Request(a, b, None, None, scale, scale, torch.bfloat16)
    try:
        gpu, problem = card_of(a.device, a.dtype), request.call().problem
    except UnsupportedError:
        return [VENDOR]
    return [each for each in space().values() if not obstacle(each, problem, gpu)]


def _is_for_op(a: Tensor, b: Tensor) -> bool:
    """A tensor subclass, such as a quantised or sharded weight, knows only torch's ops."""
    return serves(a) and all(type(x) in (Tensor, torch.nn.Parameter) for x in (a, b))


def _name(instance: Named) -> str | None:
    return instance.name if isinstance(instance, Instance) else instance
