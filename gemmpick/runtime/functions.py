"""The public products. Each spells out its key in `shortcuts`, since a helper costs too much."""

import torch
from torch import Tensor, float32, is_grad_enabled
from torch._C._functorch import CInterpreter, peek_interpreter_stack
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from gemmpick import kernels
from gemmpick.problem import VENDOR, Instance
from gemmpick.runtime import eager, ops, settings
from gemmpick.runtime.autocast import autocast
from gemmpick.runtime.choice import obstacle
from gemmpick.runtime.eager import UNREADABLE, Named, is_autocast, needs_gradient, serves
from gemmpick.runtime.geometry import UnsupportedError
from gemmpick.runtime.products import LINEAR, MATMUL, SCALED_MM, torch_linear
from gemmpick.runtime.request import Request, card_of, fp32_precision
from gemmpick.runtime.shortcuts import Shortcuts


def matmul(
    a: Tensor, b: Tensor, *, out: Tensor | None = None, instance: Instance | str | None = None
) -> Tensor:
    """As `torch.matmul`, on the picked kernel or on `instance`."""
    if is_dynamo_compiling():
        if out is None and _is_for_op(a, b):
            return ops.matmul(autocast(a), autocast(b), _name(instance))
        return torch.matmul(a, b, out=out)
    if out is not None:
        return eager.run(MATMUL, (a, b, out), (), instance)
    try:
        key: object = (
            MATMUL, instance, a.get_device(), dtype := a.dtype,
            dtype is float32 and (fp32_precision(), is_autocast()),
            a.shape, a.stride(), b.shape, b.stride(),
            is_grad_enabled() and (a.requires_grad or b.requires_grad),
        )  # fmt: skip
        multiply = settings.current.shortcuts.get(key)
    except UNREADABLE:
        key = multiply = None
    return (multiply or Shortcuts(MATMUL, instance, key).decide)(a, b)


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    instance: Instance | str | None = None,
) -> Tensor:
    """As `torch.nn.functional.linear`, on the picked kernel or on `instance`."""
    if is_dynamo_compiling():
        if _is_for_op(x, weight):
            return ops.linear(autocast(x), autocast(weight), autocast(bias), _name(instance))
        return torch_linear(x, weight, bias)
    try:
        key: object = (
            LINEAR, instance, x.get_device(), dtype := x.dtype,
            dtype is float32 and (fp32_precision(), is_autocast()),
            x.nbytes, weight.nbytes, weight.stride(), bias is None,
            is_grad_enabled() and (x.requires_grad or weight.requires_grad),
        )  # fmt: skip
        multiply = settings.current.shortcuts.get(key)
    except UNREADABLE:
        key = multiply = None
    return (multiply or Shortcuts(LINEAR, instance, key).decide)(x, weight, bias)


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
    fast = bool(fast_accum)
    if out is not None or is_dynamo_compiling():
        tensors, options = (a, b, out, bias, scale_a, scale_b), (out_dtype, fast)
        if not is_dynamo_compiling():
            return eager.run(SCALED_MM, tensors, options, instance)
        if out is None and _is_for_op(a, b) and not needs_gradient(tensors):
            return ops.scaled_mm(a, b, bias, scale_a, scale_b, *options, _name(instance))
        return SCALED_MM.by_torch(*tensors, *options)
    try:
        key: object = (
            SCALED_MM, instance, a.get_device(), a.dtype, out_dtype, fast,
            a.nbytes, b.shape, scale_b.nbytes, bias is None,
        )  # fmt: skip
        multiply = settings.current.shortcuts.get(key)
    except UNREADABLE:
        key = multiply = None
    multiply = multiply or Shortcuts(SCALED_MM, instance, key).decide
    return multiply(a, b, scale_a, scale_b, bias, None, out_dtype, fast)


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
    available = filter(kernels.is_available, kernels.space())
    return [each for each in available if not obstacle(each, problem, gpu)]


def _is_for_op(a: Tensor, b: Tensor) -> bool:
    """A tensor subclass, such as a quantised or sharded weight, knows only torch's ops.

    So do `torch.func` and forward-mode autograd, which would silently lose a tangent in ours.
    """
    # Unlike `_are_functorch_transforms_active`, this leaves no node in Dynamo's graph.
    if isinstance(peek_interpreter_stack(), CInterpreter) or forward_ad._current_level >= 0:
        return False
    return serves(a) and all(type(x) in (Tensor, torch.nn.Parameter) for x in (a, b))


def _name(instance: Named) -> str | None:
    return instance.name if isinstance(instance, Instance) else instance
