"""Calling torch's own functions, with their products offered to the hook."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch._C._nn import linear as torch_linear

from gemmpick.core.dtypes import KERNEL_DTYPES
from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.kernels.backends import cublaslt_plan
from gemmpick.kernels.dense.operands import torch_scaled_mm
from gemmpick.kernels.dense.panels import is_preshuffled
from gemmpick.runtime import hook, scaled, settings
from gemmpick.runtime.hook.product import FUNCTION
from gemmpick.runtime.library import is_library
from gemmpick.runtime.notices import warn_once

_DTYPES = tuple(getattr(torch, name) for name in KERNEL_DTYPES)


def serves(a: Tensor) -> bool:
    """Whether any product of this tensor might run on a kernel of ours."""
    return settings.current.enabled and a.device.type == hook.DEVICE and a.dtype in _DTYPES


def is_plain(x: object) -> bool:
    return type(x) in (Tensor, torch.nn.Parameter)


def offer(
    instance: Instance | str | None, function: Callable[..., Tensor], *arguments: Any
) -> Tensor:
    """Call the function, and run its products on the picks or on `instance`."""
    if instance is None or not settings.current.enabled:
        return hook.call_as(FUNCTION, function, *arguments)
    named, before = settings.instance_of(instance), launches()
    if is_library(named) and not cublaslt_plan.is_available():
        warn_once("torch runs in place of cuBLASLt's instances, which need nvmath-python")
        named = VENDOR
    result = hook.call_as(settings.caller_naming(named), function, *arguments)
    if named != VENDOR and launches() == before:
        raise InputError(f"{named} cannot run these tensors: they are not plain ones on a card")
    return result


def launches() -> int:
    """How many of this thread's products the hook has run on our kernels."""
    return hook.module().launches() if hook.is_ready() else 0


def matmul(a: Tensor, b: Tensor, out: Tensor | None) -> Tensor:
    """torch multiplies by a vector with other operators, which the hook does not replace."""
    if not (is_plain(a) and is_plain(b) and 1 in (a.dim(), b.dim()) and _can_be_reshaped(a, b)):
        return torch.matmul(a, b, out=out)
    left, right = a[None] if a.dim() == 1 else a, b[:, None] if b.dim() == 1 else b
    added = [axis for axis, x in ((-1, b), (-2, a)) if x.dim() == 1]
    if out is None:
        return torch.matmul(left, right).squeeze(added)
    if out.shape != (*left.shape[:-2], *right.shape[:-2], *a.shape[-2:-1], *b.shape[1:][-1:]):
        return torch.matmul(a, b, out=out)
    torch.matmul(left, right, out=reduce(Tensor.unsqueeze, added, out))
    return out


def _can_be_reshaped(a: Tensor, b: Tensor) -> bool:
    """Operands that do not fit stay as they are, so that torch's error names their shapes."""
    are_strided = all(x.layout == torch.strided and not x.is_nested and x.dim() for x in (a, b))
    return are_strided and serves(a) and (a.dtype, a.shape[-1]) == (b.dtype, b.shape[-2:][0])


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, instance: Instance | str | None
) -> Tensor:
    if bias is None and isinstance(weight, Tensor) and weight.dim() == 1:
        return offer(instance, matmul, x, weight, None)
    if instance and isinstance(bias, Tensor) and bias.storage_offset() * bias.itemsize % 16:
        # cuBLASLt's kernels take a bias to start on 16 bytes.
        instance = VENDOR if is_library(settings.instance_of(instance)) else instance
    return offer(instance, torch_linear, x, weight, bias)


def scaled_mm(a: Tensor, b: Tensor, out: Tensor | None, *rest: Any) -> Tensor:
    """The hook takes a preshuffled weight as it is, and torch a plain copy."""
    if is_plain(a) and is_plain(b):
        if scaled.has_block_scales(a, b, rest[1], rest[2]):
            return scaled.by_blocks(a, b, out, *rest)
        if scaled.torch_may_refuse(a, b, out, *rest):
            return scaled.by_own_op(a, b, out, *rest)
    if is_preshuffled(b) and is_plain(a) and a.shape[1:] == (b.shape[1] * b.shape[3],):
        bias, scale_a, scale_b, out_dtype, fast = rest
        if a.is_meta or (serves(a) and hook.is_ready()):
            return torch._scaled_mm(a, b, scale_a, scale_b, bias, None, out_dtype, fast, out=out)
    return torch_scaled_mm(a, b, out, *rest)
