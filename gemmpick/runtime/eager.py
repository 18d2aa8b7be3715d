"""Where a call goes that has no short cut. A repeated one costs a look-up or two.

torch's own function is right for any tensors, so the outline of a call is enough to send it there.
Running a kernel takes a second look-up, on all else that the kernel depends on.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.cuda.graphs import _cuda_isCurrentStreamCapturing as is_capturing

from gemmpick.kernels.operands import Operands
from gemmpick.kernels.panels import is_preshuffled
from gemmpick.problem import VENDOR, InputError, Instance
from gemmpick.runtime import gradients, settings
from gemmpick.runtime.autocast import autocast
from gemmpick.runtime.geometry import UnsupportedError
from gemmpick.runtime.products import LINEAR, MATMUL, SCALED_MM, Product
from gemmpick.runtime.request import INTERPRETED, UNSCALED_DTYPES, fp32_precision
from gemmpick.runtime.routes import Route, ToTorch, route

# What reading an argument raises if it is no tensor, or a sparse, nested or symbolic one.
UNREADABLE = AttributeError, RuntimeError, TypeError, ValueError
_MOST_OUTLINES = 2**16
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_DTYPES = (*UNSCALED_DTYPES, torch.float8_e4m3fn)
is_autocast = torch._C._is_any_autocast_enabled
_is_grad_enabled = torch.is_grad_enabled
_float32 = torch.float32

Tensors = tuple[Any, ...]  # the first of A, B, the output, the bias and the two scales
Named = Instance | str | None
Remember = Callable[[Route | ToTorch], None] | None


def serves(a: Tensor) -> bool:
    """Whether any product of this tensor might run on a kernel of ours."""
    return settings.current.enabled and (a.is_cuda or INTERPRETED) and a.dtype in _DTYPES


def needs_gradient(tensors: Tensors) -> bool:
    if _is_grad_enabled():
        for x in tensors:  # a third of the time of `any`
            if x is not None and x.requires_grad:
                return True
    return False


def run(
    product: Product, tensors: Tensors, options: Tensors, named: Named, remember: Remember = None
) -> Tensor:
    """`remember` hears of a decision, if it holds for the next such call."""
    a, b = tensors[0], tensors[1]
    known = settings.current.routes
    try:
        dtype, device = a.dtype, a.get_device()
        outline = (
            product, named, options, a.shape, a.stride(), b.shape, b.stride(), dtype, device,
            *[x is None or x.shape for x in tensors[2:]],
            dtype is _float32 and (fp32_precision(), is_autocast()),
            _is_grad_enabled() and (a.requires_grad or b.requires_grad),
            # The default stream is 0 and is never captured, which saves asking the driver.
            a.is_cuda and torch._C._cuda_getCurrentRawStream(device) != 0 and is_capturing(),
        )  # fmt: skip
        routes = known.get(outline)
    except UNREADABLE:
        return _decline(product, tensors, options, named, "they are not plain strided tensors")
    if routes is None:
        if len(known) >= _MOST_OUTLINES:
            known.clear()
        ours = serves(a) if named is None else _is_ours(named)
        routes = known[outline] = {} if ours else ToTorch.ALWAYS
    if isinstance(routes, ToTorch):
        result = product.by_torch(*tensors, *options)
        if remember and _details(tensors):
            remember(routes)
        return result
    details = _details(tensors)
    if details is None:
        promised = named is not None or settings.current.batch_invariant
        # Of a preshuffled weight, a mode would otherwise see only the plain copy that torch gets.
        by_op = promised or (product is SCALED_MM and is_preshuffled(b))
        if by_op and tensors[2] is None and torch._C._len_torch_dispatch_stack():
            op = getattr(torch.ops.gemmpick, product.name)  # which the mode can see
            return op(a, b, *tensors[3:], *options, named and str(named))
        return _decline(product, tensors, options, named, "torch has to see this call")
    if is_autocast() and product is not SCALED_MM and tensors[2] is None:
        cast = tuple(map(autocast, tensors))
        if any(new is not old for new, old in zip(cast, tensors, strict=True)):
            return run(product, cast, options, named)
    if needs_gradient(tensors):
        if product is SCALED_MM or tensors[2] is not None:
            return _decline(product, tensors, options, named, "this call has no gradient")
        return _Differentiable.apply(product, named, *tensors)
    try:
        found = routes[details]
    except KeyError:
        found = routes[details] = _route(product, tensors, options, named, outline)
    if isinstance(found, ToTorch):
        return product.by_torch(*tensors, *options)
    if found.device is not None and found.device != torch._C._cuda_getDevice():
        with torch.cuda.device(found.device):
            return _launch(found, *tensors)
    if remember:
        remember(found)
    return _launch(found, *tensors)


def _details(tensors: Tensors) -> Tensors | None:
    """What the outline leaves out. None for a subclass, or under a tracer, mode or transform."""
    if (
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    ):
        return None
    a, b = tensors[0], tensors[1]
    if type(a) not in _PLAIN_TYPES or type(b) not in _PLAIN_TYPES:
        return None
    try:
        details: Tensors = (
            a.data_ptr() & 15, b.data_ptr() & 15, a.is_neg(), b.is_neg(), b.dtype, b.device
        )  # fmt: skip
        for x in tensors[2:]:
            if x is None:
                details += (None,)
            elif type(x) in _PLAIN_TYPES:
                details += x.shape, x.stride(), x.dtype, x.device, x.data_ptr() & 15, x.is_neg()
            else:
                return None
    except RuntimeError:  # no strided memory to point at
        return None
    return details


def _route(
    product: Product, tensors: Tensors, options: Tensors, named: Named, outline: Tensors
) -> Route | ToTorch:
    by_torch = partial(product.by_torch, *tensors, *options)
    try:
        found = route(product.request(*tensors, *options), named, outline[-1], by_torch)
    except UnsupportedError as reason:
        _refuse_if_promised(named, str(reason))
        return ToTorch.ALWAYS
    # A pick for shifted tensors says nothing about the usual ones of this outline.
    is_shifted = any(x.data_ptr() & 15 for x in tensors[:3] if x is not None)
    if isinstance(found, ToTorch) and not is_shifted:
        settings.current.routes[outline] = found
    return found


def _decline(
    product: Product, tensors: Tensors, options: Tensors, named: Named, reason: str
) -> Tensor:
    result = product.by_torch(*tensors, *options)  # first, because torch's errors come first
    if _is_ours(named):
        _refuse_if_promised(named, reason)
    return result


def _is_ours(named: Named) -> bool:
    return settings.current.enabled and str(named) != VENDOR.name


def _refuse_if_promised(named: Named, reason: str) -> None:
    if named is not None:
        raise InputError(f"{named} cannot run these tensors: {reason}") from None
    if settings.current.batch_invariant:
        settings.warn_once(f"a product goes to torch and is not batch-invariant: {reason}", "bits")


def _launch(found: Route, a: Tensor, b: Tensor, out: Tensor | None, *rest: Tensor | None) -> Tensor:
    if out is None:
        out = found.allocate()
    else:
        torch.autograd.graph.increment_version(out)
    found.run(Operands(a, b, out, *rest))
    return out


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, product: Product, named: Named, *tensors: Any) -> Tensor:
        ctx.transposed = product is LINEAR
        gradients.remember(ctx, tensors[0], tensors[1], tensors[3] if ctx.transposed else None)
        # torch may return a view, and autograd would forbid changing that in place.
        return run(product, tensors, (), named).detach()

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor | None, ...]:
        of_a, of_b, of_bias = gradients.gradients(ctx, grads[0], _multiply, ctx.transposed)
        return (None, None, of_a, of_b, None, of_bias)[: len(ctx.needs_input_grad)]


def _multiply(a: Tensor, b: Tensor) -> Tensor:
    return run(MATMUL, (a, b, None), (), None)
