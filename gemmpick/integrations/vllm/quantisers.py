"""The ops that quantise the input of vLLM's block-scaled layers."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from gemmpick.core.dtypes import FULL_ALIGNMENT, dtype_name
from gemmpick.integrations.vllm import seams
from gemmpick.integrations.vllm.seams import DECLINED
from gemmpick.kernels.backends.plan import RUNNABLE_HALVES, Runner
from gemmpick.kernels.block_scaled.problem import BLOCK, LARGEST
from gemmpick.kernels.vllm.quantising import MOST_NORMED, Quantising, quantising_plan
from gemmpick.runtime import hook
from gemmpick.runtime.notices import report_failure
from gemmpick.runtime.selectors import card_of

_LEAST_ROUNDED_SCALE = 1e-10  # vLLM's
_MOST_ELEMENTS = 2**34


def enter() -> None:
    for ours in silu_and_mul_per_block_quant, rms_norm_per_block_quant, per_token_group_fp8_quant:
        seams.replace("_C", ours)


def silu_and_mul_per_block_quant(
    out: Tensor, input: Tensor, scales: Tensor, group_size: int, scale_ub: Tensor | None = None,
    is_scale_transposed: bool = False,
) -> Any:  # fmt: skip
    if scale_ub is not None or input.shape != (*out.shape[:-1], 2 * out.shape[-1]):
        return DECLINED
    return _quantised((input, out, scales, None, None), group_size, is_gated=True)


def rms_norm_per_block_quant(
    result: Tensor, input: Tensor, weight: Tensor, scale: Tensor, epsilon: float,
    scale_ub: Tensor | None, residual: Tensor | None, group_size: int, is_scale_transposed: bool,
) -> Any:  # fmt: skip
    rows = [input] if residual is None else [input, residual]
    fits = all(x.shape == result.shape for x in rows) and weight.shape == result.shape[-1:]
    if scale_ub is not None or not fits or len(weight) > MOST_NORMED:
        return DECLINED
    operands = input, result, scale, weight, residual
    return _quantised(operands, group_size, epsilon=epsilon, has_residual=residual is not None)


def per_token_group_fp8_quant(
    input: Tensor, output_q: Tensor, output_s: Tensor, group_size: int, eps: float, fp8_min: float,
    fp8_max: float, scale_ue8m0: bool, dummy_is_scale_transposed: bool, dummy_is_tma_aligned: bool,
) -> Any:  # fmt: skip
    if (fp8_min, fp8_max) != (-LARGEST, LARGEST) or input.shape != output_q.shape:
        return DECLINED
    least = max(eps / LARGEST, _LEAST_ROUNDED_SCALE * scale_ue8m0)
    operands = input, output_q, output_s, None, None
    return _quantised(operands, group_size, least_scale=least, rounds_scales=scale_ue8m0)


def _quantised(operands: tuple[Any, ...], group_size: int, **how: Any) -> Any:
    x, out, scales, *of_norm = operands
    halves = [x, *(each for each in of_norm if each is not None)]
    if not (
        group_size == BLOCK
        and out.dim() == 2
        and 0 < out.numel() <= _MOST_ELEMENTS
        and (out.dtype, scales.dtype) == (torch.float8_e4m3fn, torch.float32)
        and scales.shape == (len(out), out.shape[1] / BLOCK)
        and x.dtype in RUNNABLE_HALVES
        and all(each.dtype == x.dtype for each in halves)
        and all(y.is_contiguous() and not y.data_ptr() % FULL_ALIGNMENT for y in (*halves, out))
    ):
        return DECLINED
    work = Quantising(len(out), out.shape[1], dtype_name(x.dtype), scales.stride(), **how)
    if not (run := _runner(work, x.get_device())):
        return DECLINED
    run(operands)
    return None


@lru_cache(2**14)
def _runner(work: Quantising, device: int) -> Runner | None:
    if not hook.is_ready():
        return None
    gpu = card_of(device)
    try:
        return quantising_plan(work, gpu).runner(gpu)
    except Exception as error:  # from Triton's compiler, ptxas, the cache or the driver
        cause = f"the fp8 quantiser failed to compile or load: {type(error).__name__}: {error}"
        report_failure(cause, "vLLM quantises")
        return None
