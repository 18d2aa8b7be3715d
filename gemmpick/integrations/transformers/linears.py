"""GPT-2's `Conv1D`, and `FP8Linear`, whose weight has a scale for each 128x128 block."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from gemmpick.core.key import Key
from gemmpick.integrations.transformers import skipping
from gemmpick.kernels.block_scaled.problem import BLOCK, NAME, key_of
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.runtime import fp8_linear, ops, recording, settings
from gemmpick.runtime.selectors import card_of, selector_of
from gemmpick.serving import why_not_reached, why_not_served

_INPUTS = torch.bfloat16, torch.float16
_key_of = lru_cache(2**12)(key_of)


def is_conv1d(layer: nn.Module) -> bool:
    """GPT-2's linear layer, whose weight is K by N."""
    return _is_forward_of("Conv1D", type(layer).forward)


def is_fp8_linear(forward: Callable[..., Any]) -> bool:
    return _is_forward_of("FP8Linear", forward)


def _is_forward_of(name: str, forward: Callable[..., Any]) -> bool:
    is_named = getattr(forward, "__qualname__", None) == f"{name}.forward"
    return is_named and forward.__module__.startswith("transformers.")


def has_block_scales(layer: nn.Module) -> bool:
    weight, scales = getattr(layer, "weight", None), getattr(layer, "weight_scale_inv", None)
    return (
        isinstance(weight, Tensor)
        and isinstance(scales, Tensor)
        and (weight.dtype, weight.dim(), scales.dtype) == (torch.float8_e4m3fn, 2, torch.float32)
        and tuple(getattr(layer, "block_size", (BLOCK, BLOCK)) or ()) == (BLOCK, BLOCK)
        and scales.shape == (ceil_div(weight.shape[0], BLOCK), ceil_div(weight.shape[1], BLOCK))
    )


def problems_of(layer: Any, inputs: Iterable[torch.dtype]) -> Iterator[tuple[torch.device, Key]]:
    """Of a layer with block scales, for `warm_up`."""
    n, k = layer.weight.shape
    return ((layer.weight.device, key_of(0, n, k, dtype)) for dtype in inputs)


def fp8_output(layer: Any, x: Tensor, is_patched: bool) -> Tensor | None:
    """None where transformers is to run the layer."""
    is_compiling = is_dynamo_compiling()
    if not is_compiling and skipping.is_skipped(layer):
        return None
    weight = layer.weight
    if not (ops.takes(x, weight) and x.dim() and weight.device == x.device):
        return None
    if reason := _obstacle(layer, x):
        skipping.check_invariance("an fp8 layer", x, reason, is_patched)
    if is_compiling:
        reason = reason or skipping.why_never_served(NAME, x)
    else:
        reason = _counted_refusal(layer, x, reason)
    if reason:
        return None
    is_traced = is_compiling or torch._C._len_torch_dispatch_stack()  # a mode sees only ops
    run = fp8_linear.traced if is_traced else fp8_linear.linear
    with torch.no_grad():  # in transformers too, the weight and its scales get no gradient
        return run(x, weight, layer.weight_scale_inv, layer.bias, None)


def _obstacle(layer: Any, x: Tensor) -> str | None:
    if not has_block_scales(layer) or layer.weight.shape[1] != x.shape[-1]:
        return "the weight is not fp8 with a float32 scale for each 128x128 block"
    scheme = getattr(layer, "activation_scheme", None)
    if reason := why_not_reached(quantisation="fp8", activation_scheme=scheme):
        return reason
    if x.dtype not in _INPUTS:
        return "the input is not bfloat16 or float16"
    if torch.is_grad_enabled() and (x.requires_grad or getattr(layer.bias, "requires_grad", False)):
        return "the input or the bias needs a gradient"
    return None


def _counted_refusal(layer: Any, x: Tensor, reason: str | None) -> str | None:
    """Why transformers runs an eager call. Such a call is counted and recorded here."""
    shown_dtype = x.dtype if x.dtype in _INPUTS else torch.float32
    key = _key_of(x.shape[:-1].numel(), layer.weight.shape[0], x.shape[-1], shown_dtype)
    never = skipping.why_never_served(NAME, x)
    if not reason:
        if not (never or key in settings.current.pins or settings.current.batch_invariant):
            gpu = card_of(x.get_device())
            reason = why_not_served(key, gpu, selector_of(NAME, gpu), or_installed=False)
        if never or reason:
            recording.note(key)
    if reason := skipping.skip(layer, never) if never else reason:
        skipping.count([key], reason)
    return reason
