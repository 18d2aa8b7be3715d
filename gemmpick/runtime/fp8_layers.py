"""transformers' `FP8Linear`: its input is quantised in blocks, and multiplied with block scales."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from gemmpick.core.dtypes import FULL_ALIGNMENT
from gemmpick.core.gpu import Gpu
from gemmpick.core.key import Key
from gemmpick.kernels.backends.binary import Binary
from gemmpick.kernels.backends.plan import INTERPRETED, Runner, plan_runner
from gemmpick.kernels.block_scaled.device.packing import quantise_plan
from gemmpick.kernels.block_scaled.problem import BLOCK, NAME, as_dense, key_of
from gemmpick.kernels.block_scaled.vendor import quantised
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.runtime import block_scales, choice, eager, hook, keyed, ops, routes
from gemmpick.runtime.hook.product import FUNCTION
from gemmpick.runtime.notices import report_failure

_FP8 = torch.float8_e4m3fn
_INPUTS = torch.bfloat16, torch.float16
_key_of = lru_cache(2**12)(key_of)


def is_fp8_linear(forward: Callable[..., Any]) -> bool:
    """Known by name, so as not to import it."""
    named = getattr(forward, "__qualname__", None) == "FP8Linear.forward"
    return named and forward.__module__.startswith("transformers.")


def has_block_scales(layer: nn.Module) -> bool:
    weight, scales = getattr(layer, "weight", None), getattr(layer, "weight_scale_inv", None)
    return (
        isinstance(weight, Tensor)
        and isinstance(scales, Tensor)
        and (weight.dtype, weight.dim(), scales.dtype) == (_FP8, 2, torch.float32)
        and tuple(getattr(layer, "block_size", (BLOCK, BLOCK)) or ()) == (BLOCK, BLOCK)
        and scales.shape == (ceil_div(weight.shape[0], BLOCK), ceil_div(weight.shape[1], BLOCK))
    )


def output(layer: Any, x: Tensor) -> Tensor | None:
    """None where transformers is to run the layer."""
    if not is_dynamo_compiling() and keyed.is_skipped(layer):
        return None
    weight = layer.weight
    if not (ops.takes(x, weight) and x.dim() and weight.device == x.device):
        return None
    device = -1 if INTERPRETED else x.device.index
    if is_dynamo_compiling():
        if _obstacle(layer, x) or not keyed.may_serve_on(NAME, device):
            return None
        with torch.no_grad():
            return _op(x, weight, layer.weight_scale_inv, layer.bias, None)
    if not hook.is_ready():
        return None
    key = _key_of(x.shape[:-1].numel(), weight.shape[0], x.shape[-1], _shown(x.dtype))
    if reason := keyed.wholly_unserved(NAME, device):
        reason = keyed.skip(layer, reason)
    reason = reason or _obstacle(layer, x)
    if not reason and (reason := keyed.unserved(key, choice.card_of(device))):
        keyed.note(key)
    if reason:
        keyed.leave_to_torch(key, f"transformers runs it: {reason}")
        return None
    run = _op if torch._C._len_torch_dispatch_stack() else _linear  # a mode sees only ops
    with torch.no_grad():  # in transformers too, the weight and its scales get no gradient
        return run(x, weight, layer.weight_scale_inv, layer.bias, None)


def _shown(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype in _INPUTS else torch.float32


def _obstacle(layer: Any, x: Tensor) -> str | None:
    if not has_block_scales(layer) or layer.weight.shape[1] != x.shape[-1]:
        return "the weight is not fp8 with a float32 scale for each 128x128 block"
    if getattr(layer, "activation_scheme", None) != "dynamic":
        return "the input's scale is static"
    if x.dtype not in _INPUTS:
        return "the input is not bfloat16 or float16"
    if torch.is_grad_enabled() and (x.requires_grad or getattr(layer.bias, "requires_grad", False)):
        return "the input or the bias needs a gradient"
    return None


def _linear(x: Tensor, weight: Tensor, scales: Tensor, bias: Tensor | None, _: None) -> Tensor:
    a, of_a = _quantised(x.reshape(-1, x.shape[-1]).resolve_neg().contiguous())
    fused = bias if bias is not None and bias.dtype == x.dtype else None
    given = a, weight.t(), None, fused, of_a, scales.t(), x.dtype, False
    y = hook.call_as(FUNCTION, block_scales.product, *given).view(*x.shape[:-1], weight.shape[0])
    return y if fused is bias else y.add_(bias)


_op = ops.define(
    "fp8_linear(Tensor x, Tensor weight, Tensor scales, Tensor? bias)",
    _linear,
    lambda x, weight, *_: x.new_empty(*x.shape[:-1], weight.shape[0]),
)


def _quantised(x: Tensor) -> tuple[Tensor, Tensor]:
    (m, k), device = x.shape, x.get_device()
    is_usual = m and not (k % 16 or x.data_ptr() % FULL_ALIGNMENT) and eager.serves(x)
    with torch.cuda.device(device):  # which does nothing for -1
        if not is_usual or routes.unless_trusted(device, choice.card_of(device)):
            return quantised(x)
        if not (run := _quantiser(m, k, str(x.dtype).removeprefix("torch."), device)):
            return quantised(x)
        values = torch.empty_like(x, dtype=_FP8)
        scales = x.new_empty(ceil_div(k, BLOCK), m, dtype=torch.float32).t()
        run((x, values, scales))
    return values, scales


@lru_cache(2**12)
def _quantiser(m: int, k: int, dtype: str, device: int) -> Runner | None:
    if INTERPRETED and dtype == "bfloat16":
        return None
    gpu = choice.card_of(device)
    try:
        return plan_runner(quantise_plan(m, k, k, dtype, gpu), gpu)
    except Exception as error:  # from Triton's compiler, ptxas, the cache or the driver
        cause = f"the fp8 quantiser failed to compile or load: {type(error).__name__}: {error}"
        report_failure(cause, "torch quantises")
        return None


def binaries(key: Key, gpu: Gpu) -> list[Binary]:
    """What a layer with this problem runs beside its product."""
    if key.as_dict()["operation"] != NAME or (dense := as_dense(key)).out_dtype == "float32":
        return []
    plan = quantise_plan(dense.m, dense.k, dense.k, dense.out_dtype, gpu)
    return [Binary.of(launch, gpu.capability) for launch in plan.launches]
