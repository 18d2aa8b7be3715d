"""Deciding, once for each arrangement of tensors, which kernel runs them."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import NamedTuple

import torch
import triton

from gemmpick import kernels, selector
from gemmpick.kernels.card import describe
from gemmpick.kernels.launch import runner
from gemmpick.kernels.operands import Operands, vendor_refusal
from gemmpick.kernels.plan import Call
from gemmpick.problem import VENDOR, Gpu, InputError, Instance, Variant, quantities
from gemmpick.runtime.geometry import UnsupportedError, call_of, product_shape
from gemmpick.selector.cards import H100


class Request(NamedTuple):
    """A product as the caller gave it. `c` is None where the output is ours to allocate."""

    a: torch.Tensor
    b: torch.Tensor
    c: torch.Tensor | None = None
    bias: torch.Tensor | None = None
    scale_a: torch.Tensor | None = None
    scale_b: torch.Tensor | None = None
    out_dtype: torch.dtype | None = None
    fast_accum: bool = False


class Route(NamedTuple):
    run: Callable[[Operands], object]
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device


def route(request: Request, instance: Instance | str | None) -> Route | None:
    """None means torch's own function."""
    if str(instance) == VENDOR.name:
        return None
    try:
        call, gpu = _call(request)
    except UnsupportedError as reason:
        if instance is None:
            return None
        raise InputError(f"{instance} cannot run these tensors: {reason}") from None
    chosen = _picked(call, gpu) if instance is None else _named(instance, call, gpu)
    if chosen == VENDOR:
        return None
    a, device = request.a, request.a.device
    with torch.cuda.device(device) if a.is_cuda else nullcontext():
        run = runner(chosen, call, gpu)
    return Route(run, product_shape(a, request.b), request.out_dtype or a.dtype, device)


def legal_instances(request: Request) -> list[Instance]:
    try:
        call, gpu = _call(request)
    except UnsupportedError:
        return [VENDOR]
    numbers = quantities(call.problem)
    fitting = (each for each in _space().values() if each.legality.fits(gpu))
    return [each for each in fitting if each.legality.admits(call.problem, numbers)]


@cache
def _space() -> dict[str, Instance]:
    return {instance.name: instance for instance in kernels.space()}


def _picked(call: Call, gpu: Gpu) -> Instance:
    # Interpreted kernels are for tests, which name their instance.
    chooser = None if triton.knobs.runtime.interpret else selector.selector_for(gpu)
    for ranked in chooser.ranking(call.problem, gpu) if chooser else ():
        instance = _space().get(ranked.name, ranked)
        if _obstacle(instance, call, gpu) is None:
            return instance
    return VENDOR


def _named(given: Instance | str, call: Call, gpu: Gpu) -> Instance:
    instance = _space().get(str(given), given)
    if not isinstance(instance, Instance):
        raise InputError(f"unknown instance {given!r}: gemmpick.candidates(a, b) lists them")
    if obstacle := _obstacle(instance, call, gpu):
        raise InputError(f"{instance} cannot run {call.problem}: {obstacle}")
    return instance


def _obstacle(instance: Instance, call: Call, gpu: Gpu) -> str | None:
    if instance.family not in kernels.FAMILIES:
        return "it is not one of gemmpick's kernels"
    if not instance.legality.fits(gpu):
        return f"it needs more than the {gpu.name} has"
    if not instance.legality.admits(call.problem):
        return "gemmpick.candidates(a, b) lists the instances that can"
    return None


def _call(request: Request) -> tuple[Call, Gpu]:
    a, b, c, bias, scale_a, scale_b, out_dtype, fast_accum = request
    gpu = _card(a)
    out_dtype, shape = out_dtype or a.dtype, product_shape(a, b)
    given = [tensor for tensor in request[:6] if isinstance(tensor, torch.Tensor)]
    if any(tensor.device != a.device or tensor.is_neg() for tensor in given):
        raise UnsupportedError("the tensors are on different devices, or lazily negated")
    if b.dtype != a.dtype or any(x is not None and x.dtype != out_dtype for x in (c, bias)):
        raise UnsupportedError("the tensors differ in dtype")
    if c is not None and c.shape != shape:
        raise UnsupportedError(f"the output's shape is {tuple(c.shape)}, not {shape}")
    if bias is not None and not (b.dim() > 1 and bias.shape == shape[-1:] and bias.is_contiguous()):
        raise UnsupportedError("the bias is not a contiguous vector with one value for each column")
    tf32 = a.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    if out_dtype not in (torch.bfloat16, torch.float16, torch.float32):
        raise UnsupportedError(f"no kernel gives {out_dtype}")
    scale = "none" if scale_a is None or scale_b is None else _scale_mode(a, b, scale_a, scale_b)
    c = torch.empty(shape, dtype=out_dtype, device="meta") if c is None else c
    call = call_of(Operands(a, b, c, bias), Variant(scale, str(out_dtype), fast_accum, tf32))
    if refusal := vendor_refusal(call.problem):
        raise UnsupportedError(refusal)
    return call, gpu


def _scale_mode(
    a: torch.Tensor, b: torch.Tensor, scale_a: torch.Tensor, scale_b: torch.Tensor
) -> str:
    usable = all(x.dtype == torch.float32 and x.is_contiguous() for x in (scale_a, scale_b))
    if usable and a.dim() == b.dim() == 2:
        if scale_a.numel() == scale_b.numel() == 1:
            return "tensor"
        if scale_a.shape == (a.shape[0], 1) and scale_b.shape == (1, b.shape[1]):
            return "row"
    raise UnsupportedError("the scales are not float32, one for each tensor or each row and column")


def _card(tensor: torch.Tensor) -> Gpu:
    if triton.knobs.runtime.interpret:
        if tensor.dtype == torch.bfloat16:
            raise UnsupportedError("Triton's interpreter cannot multiply bfloat16")
        return H100
    if not tensor.is_cuda:
        raise UnsupportedError(f"they are on the {tensor.device.type} device")
    return describe(tensor.get_device())
