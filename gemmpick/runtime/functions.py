"""The public functions. A repeated call costs one look-up of its tensors' signature."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gemmpick.kernels.operands import Operands
from gemmpick.problem import VENDOR, InputError, Instance
from gemmpick.runtime.routes import Request, Route, legal_instances, route

_MOST_ROUTES = 2**16
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_routes: dict[tuple[Any, ...], Route | None] = {}


def matmul(
    a: Tensor, b: Tensor, *, out: Tensor | None = None, instance: Instance | str | None = None
) -> Tensor:
    """As `torch.matmul`, on the picked kernel or on `instance`."""
    if found := _route(Request, (a, b, out), instance):
        return _run(found, a, b, out)
    return torch.matmul(a, b, out=out)


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    instance: Instance | str | None = None,
) -> Tensor:
    """As `torch.nn.functional.linear`, on the picked kernel or on `instance`."""
    if found := _route(_linear_request, (x, weight, bias), instance):
        return _run(found, x, weight, None, bias)
    return torch.nn.functional.linear(x, weight, bias)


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
    tensors = a, b, out, bias, scale_a, scale_b
    if found := _route(Request, tensors, instance, out_dtype, bool(fast_accum)):
        return _run(found, *tensors)
    return torch._scaled_mm(
        a, b, scale_a, scale_b, bias, out_dtype=out_dtype, use_fast_accum=fast_accum, out=out
    )


def candidates(a: Tensor, b: Tensor) -> list[Instance]:
    """Every instance that can multiply these tensors, torch's own call included."""
    if a.dtype == torch.float8_e4m3fn:
        scale = a.new_ones((), dtype=torch.float32)
        return legal_instances(Request(a, b, None, None, scale, scale, torch.bfloat16))
    return legal_instances(Request(a, b))


def _linear_request(x: Tensor, weight: Tensor, bias: Tensor | None) -> Request:
    # torch refuses a weight of more dimensions, and a scalar is refused here for its shape.
    return Request(x, weight.t() if weight.dim() <= 2 else weight.new_empty(()), None, bias)


def _route(
    request: Callable[..., Request],
    tensors: tuple[Tensor | None, ...],
    instance: Instance | str | None,
    *options: object,
) -> Route | None:
    signature = None if torch.compiler.is_compiling() else _signature(tensors)
    if signature is None:
        if instance is not None and str(instance) != VENDOR.name:
            raise InputError(
                f"{instance} cannot run under autograd, autocast or tracing, or on a tensor "
                "subclass: call it under torch.no_grad() on plain tensors"
            )
        return None
    key = request, instance, options, *signature
    try:
        return _routes[key]
    except KeyError:
        pass
    if len(_routes) >= _MOST_ROUTES:
        _routes.clear()
    found = _routes[key] = route(request(*tensors, *options), instance)
    return found


def _signature(tensors: tuple[Tensor | None, ...]) -> list[object] | None:
    """All that the route depends on. None where torch has to see the call."""
    if (
        torch._C._is_any_autocast_enabled()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    ):
        return None
    signature: list[object] = []
    try:
        for x in tensors:
            if x is None:
                signature.append(None)
            elif type(x) not in _PLAIN_TYPES or (x.requires_grad and torch.is_grad_enabled()):
                return None
            else:
                signature += x.shape, x.stride(), x.dtype, x.device, x.data_ptr() & 15, x.is_neg()
    except RuntimeError:  # sparse, nested or wrapped by vmap: no strided memory to point at
        return None
    if signature[2] is torch.float32:
        signature.append(torch.backends.cuda.matmul.fp32_precision)
    return signature


def _run(found: Route, a: Tensor, b: Tensor, out: Tensor | None, *rest: Tensor | None) -> Tensor:
    run, shape, dtype, device = found
    if out is None:
        out = torch.empty(shape, dtype=dtype, device=device)
    else:
        torch.autograd.graph.increment_version(out)
    operands = Operands(a, b, out, *rest)
    if device.index is None or device.index == torch.cuda.current_device():
        run(operands)
    else:
        with torch.cuda.device(device):
            run(operands)
    return out
