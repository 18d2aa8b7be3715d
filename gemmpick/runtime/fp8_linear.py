"""A linear layer with a block-scaled fp8 weight, whose input is quantised in 1x128 blocks."""

from functools import lru_cache, partial

import torch
from torch import Tensor

from gemmpick.core.dtypes import FULL_ALIGNMENT, HALF_DTYPES, dtype_name
from gemmpick.core.gpu import Gpu
from gemmpick.core.operation import AnyProblem
from gemmpick.kernels.backends.binary import Binary
from gemmpick.kernels.backends.plan import INTERPRETED, Runner
from gemmpick.kernels.block_scaled.device.packing import quantise_plan
from gemmpick.kernels.block_scaled.problem import BLOCK, NAME
from gemmpick.kernels.block_scaled.vendor import quantised
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.runtime import eager, hook, ops, scaled, self_check
from gemmpick.runtime.hook.product import FUNCTION
from gemmpick.runtime.notices import report_failure
from gemmpick.runtime.selectors import card_of


def linear(x: Tensor, weight: Tensor, scales: Tensor, bias: Tensor | None, _: None) -> Tensor:
    a, scale_a = _quantised(x.reshape(-1, x.shape[-1]).resolve_neg().contiguous())
    fused = bias if bias is not None and bias.dtype == x.dtype else None
    given = a, weight.t(), None, fused, scale_a, scales.t(), x.dtype, False
    y = hook.call_as(FUNCTION, scaled.by_blocks, *given).view(*x.shape[:-1], weight.shape[0])
    return y if fused is bias else y.add_(bias)


traced = ops.define(
    "fp8_linear(Tensor x, Tensor weight, Tensor scales, Tensor? bias)",
    linear,
    lambda x, weight, *_: x.new_empty(*x.shape[:-1], weight.shape[0]),
)


def _quantised(x: Tensor) -> tuple[Tensor, Tensor]:
    (m, k), device = x.shape, x.get_device()
    is_usual = m and not (k % 16 or x.data_ptr() % FULL_ALIGNMENT) and eager.serves(x)
    with torch.cuda.device(device):  # which does nothing for -1
        run = _quantiser(m, k, x.dtype, device) if is_usual else None
        if not run or self_check.failure(partial(_is_right, x), "quantising", device, x.dtype):
            return quantised(x)
        return _run(run, x)


def _run(run: Runner | None, x: Tensor) -> tuple[Tensor, Tensor]:
    assert run
    values = torch.empty_like(x, dtype=torch.float8_e4m3fn)
    scales = x.new_empty(ceil_div(x.shape[1], BLOCK), len(x), dtype=torch.float32).t()
    run((x, values, scales))
    return values, scales


def _is_right(like: Tensor) -> bool:
    """On rows of many magnitudes. Rounding to fp8 moves a value by a sixteenth at most."""
    m, k = 24, 2 * BLOCK
    counted = torch.arange(m * k, dtype=torch.float32, device=like.device).view(m, k)
    x = (counted.sin() * counted / k).to(like.dtype)
    values, scales = _run(_quantiser(m, k, x.dtype, x.get_device()), x)
    restored = values.float() * scales.repeat_interleave(BLOCK, 1)
    return torch.allclose(restored, x.float(), rtol=1 / 15, atol=1e-3)


@lru_cache(2**12)
def _quantiser(m: int, k: int, dtype: torch.dtype, device: int) -> Runner | None:
    if INTERPRETED and dtype == torch.bfloat16:
        return None
    gpu = card_of(device)
    try:
        return quantise_plan(m, k, k, dtype_name(dtype), gpu).runner(gpu)
    except Exception as error:  # from Triton's compiler, ptxas, the cache or the driver
        cause = f"the fp8 quantiser failed to compile or load: {type(error).__name__}: {error}"
        report_failure(cause, "torch quantises")
        return None


def binaries(problem: AnyProblem, gpu: Gpu) -> list[Binary]:
    """What a layer with this problem runs beside its product. Sizes do not change them."""
    if problem.operation != NAME or (dtype := problem.as_dict()["out_dtype"]) not in HALF_DTYPES:
        return []
    return quantise_plan(1, BLOCK, BLOCK, str(dtype), gpu).binaries(gpu)
