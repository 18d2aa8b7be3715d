"""The ops that vLLM's fp8 layers multiply with. Their inputs are already quantised, by vLLM."""

from collections.abc import Hashable
from functools import lru_cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from gemmpick.core.dtypes import FULL_ALIGNMENT
from gemmpick.core.key import Key
from gemmpick.integrations.vllm import seams
from gemmpick.integrations.vllm.seams import DECLINED
from gemmpick.kernels.backends.plan import RUNNABLE_HALVES, Runner
from gemmpick.kernels.block_scaled.device.gemm import BlockForm
from gemmpick.kernels.block_scaled.problem import BLOCK
from gemmpick.kernels.common.call import Slot
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.kernels.vllm.problems import (
    BLOCK_SCALED,
    CUTLASS,
    DEEP_GEMM,
    FEWEST_ROWS_ON_DEEP_GEMM,
    MIXED,
    ROW,
    SCALED,
    TENSOR,
    linear_key,
)
from gemmpick.kernels.vllm.scaled.space import ScaledForm
from gemmpick.runtime import hook, invariance, recording, router, settings

_FP8 = torch.float8_e4m3fn
_key = lru_cache(2**14)(linear_key)


def enter() -> None:
    import_module("vllm.model_executor.kernels.linear")  # which defines the ops
    seams.replace("_C", cutlass_scaled_mm)
    seams.replace("vllm", fp8_gemm_nt_op)
    seams.replace("vllm", dynamic_flashinfer_deepgemm_blockscale_gemm)


def cutlass_scaled_mm(
    out: Tensor, a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, bias: Tensor | None
) -> Any:
    if a.dtype != _FP8 or not a.dim() == b.dim() == 2:  # it multiplies int8 too
        return DECLINED
    (m, k), n, of_a, of_b = a.shape, b.shape[1], a_scales.numel(), b_scales.numel()
    if of_a not in (1, m) or of_b not in (1, n):
        return _by_blocks(CUTLASS, out, a, b.t(), a_scales, b_scales.t(), bias)
    scale = TENSOR if of_a == 1 == of_b else ROW if (of_a, of_b) == (m, n) else MIXED
    reason = _obstacle(out, a, b.t(), a_scales, b_scales, bias)
    if not (reason or (a_scales.is_contiguous() and b_scales.is_contiguous())):
        reason = "the scales are not contiguous"
    form = ScaledForm(bias is not None, Slot.SCALE_B if of_b == 1 else Slot.SCALE_A)
    run = _runner(_key(SCALED, m, n, k, out.dtype, scale=scale), a, form, reason)
    return _ran(run, a, b, out, bias, a_scales, b_scales)


def fp8_gemm_nt_op(
    q_input: Tensor, input_scale: Tensor, weight: Tensor, weight_scale: Tensor, output: Tensor,
    use_deep_gemm_e8m0: bool,
) -> Any:  # fmt: skip
    """With the last argument, vLLM has rounded the scales to powers of two. They stay float32."""
    if not q_input.dim() == weight.dim() == 2:
        return DECLINED
    return _by_blocks(DEEP_GEMM, output, q_input, weight, input_scale, weight_scale, None)


def dynamic_flashinfer_deepgemm_blockscale_gemm(
    input: Tensor, weight: Tensor, weight_scale: Tensor, group_size: int, use_deep_gemm_e8m0: bool
) -> Any:
    """This op quantises its input itself, and then runs FlashInfer or DeepGEMM."""
    from vllm.model_executor.layers.quantization.utils.fp8_utils import per_token_group_quant_fp8

    if not input.dim() == weight.dim() == 2:
        return DECLINED
    if len(input) < FEWEST_ROWS_ON_DEEP_GEMM and not settings.current.batch_invariant:
        key = _key(BLOCK_SCALED, len(input), *weight.shape, input.dtype, baseline=DEEP_GEMM)
        _runner(key, input, None, "FlashInfer runs so few rows, and its time is not known")
        return DECLINED
    a, scale = per_token_group_quant_fp8(
        input, group_size, column_major_scales=True, use_ue8m0=use_deep_gemm_e8m0
    )
    out = input.new_empty(len(input), len(weight))
    torch.ops.vllm.fp8_gemm_nt_op(a, scale, weight, weight_scale, out, use_deep_gemm_e8m0)
    return out


def _by_blocks(
    baseline: str, out: Tensor, a: Tensor, weight: Tensor, of_a: Tensor, of_weight: Tensor,
    bias: Tensor | None,
) -> Any:  # fmt: skip
    (m, k), n = a.shape, len(weight)
    reason, blocks = _obstacle(out, a, weight, of_a, of_weight, bias), ceil_div(k, BLOCK)
    if (of_a.shape, of_weight.shape) != ((m, blocks), (ceil_div(n, BLOCK), blocks)):
        reason = "the scales are not for blocks of 1x128 and 128x128"
    form = BlockForm((k, k, n), of_a.stride(), of_weight.stride()[::-1], bias is not None)
    run = _runner(_key(BLOCK_SCALED, m, n, k, out.dtype, baseline=baseline), a, form, reason)
    return _ran(run, a, weight, out, bias, of_a, of_weight)


def _obstacle(
    out: Tensor, a: Tensor, weight: Tensor, of_a: Tensor, of_weight: Tensor, bias: Tensor | None
) -> str | None:
    """`weight` is N by K."""
    if (a.dtype, weight.dtype) != (_FP8, _FP8) or out.dtype not in RUNNABLE_HALVES:
        return f"there are no kernels for {a.dtype} by {weight.dtype} into {out.dtype} here"
    if (of_a.dtype, of_weight.dtype) != (torch.float32, torch.float32):
        return "the scales are not float32"
    if out.shape != (len(a), len(weight)) or a.shape[1] != weight.shape[1]:
        return "the matrices do not fit each other"
    if not all(x.is_contiguous() and not x.data_ptr() % FULL_ALIGNMENT for x in (a, weight, out)):
        return "a matrix is not contiguous, or does not start on 16 bytes"
    one_row = out.dtype, (len(weight),), (1,)
    if bias is not None and (bias.dtype, bias.shape, bias.stride()) != one_row:
        return "the bias is not one contiguous row of the output's dtype"
    return None


def _runner(key: Key, a: Tensor, form: Hashable, obstacle: str | None) -> Runner | None:
    recording.note(key)
    if obstacle:
        invariance.check_fallback("an fp8 layer", a, obstacle)
        hook.counts[key, None, obstacle] += 1
        return None
    return router.runner(key, a.get_device(), form, None)


def _ran(run: Runner | None, *operands: Tensor | None) -> Any:
    if not run:
        return DECLINED
    run(operands)
    return None
