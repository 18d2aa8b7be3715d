"""Whether a layer of vLLM's experts computes exactly what our kernels do."""

from typing import Any

import torch

from gemmpick.kernels.block_scaled.problem import BLOCK
from gemmpick.kernels.grouped.product import CLAMPED_SWIGLU, Gate

# These pass the layer's two matrices and its activation to the kernel, and do nothing else.
_PLAIN_METHODS = (
    *("UnquantizedFusedMoEMethod", "Fp8MoEMethod", "CompressedTensorsW8A8Fp8MoEMethod"),
    *("Fp8PerBlockOnlineMoEMethod", "Fp8PtpcOnlineMoEMethod"),
)
_GATES = {
    "silu": Gate("silu"),
    "gelu": Gate("gelu"),
    "gelu_tanh": Gate("gelu_tanh"),
    "swigluoai": Gate(CLAMPED_SWIGLU, interleaved=True),  # vLLM fixes its alpha and its limit
}
_ON_TRITON, _ON_CUTLASS = "TritonExperts", "TritonOrCutlassExperts"


def gate_of(layer: Any) -> Gate:
    return _GATES[layer.activation.value]


def why_kept(layer: Any) -> str | None:
    """Why vLLM keeps the layer. Raises AttributeError on a vLLM that has changed."""
    method, config = layer.quant_method, layer.moe_config
    if config.is_lora_enabled:
        return "the experts may have LoRA adapters"
    if type(method).__name__ not in _PLAIN_METHODS:
        return f"the experts are quantised by {type(method).__name__}"
    kernel = method.moe_kernel
    is_alone = type(kernel.prepare_finalize).__name__ == "MoEPrepareAndFinalizeNoDPEPModular"
    if layer.expert_map is not None or not is_alone:
        return "the experts are spread over several GPUs"
    if kernel.can_overlap_shared_experts:
        return "vLLM's kernel runs the shared experts too"
    if layer.apply_router_weight_on_input:
        return "the router's weights scale the input"
    if layer.activation.value not in _GATES:
        return f"gemmpick has no activation {layer.activation.value}"
    experts = kernel.fused_experts
    limits = experts.quant_config.gemm1_clamp_limit, layer.swiglu_limit
    if gate_of(layer).activation != CLAMPED_SWIGLU and limits != (None, None):
        return "the activation is clamped"
    if getattr(experts, "defer_finalize", False):  # which is newer than 0.26
        return "vLLM adds up the experts' outputs in a later kernel"
    if not (timed := _timed_kernel(experts.quant_config)):
        return "the scales are neither for blocks of 128x128 nor for each channel and token"
    if type(experts).__name__ != timed:
        return f"the time of vLLM's {type(experts).__name__} is not known"
    return None


def _timed_kernel(scheme: Any) -> str | None:
    """The kernel that the selector's baseline is, where we have kernels for the scheme."""
    if scheme.quant_dtype is None is scheme.weight_quant_dtype:
        return _ON_TRITON
    is_fp8 = scheme.quant_dtype == torch.float8_e4m3fn == scheme.weight_quant_dtype
    if not is_fp8 or scheme.a1_scale is not None or scheme.a2_scale is not None:
        return None
    if scheme.block_shape == [BLOCK, BLOCK]:
        return _ON_TRITON
    return _ON_CUTLASS if scheme.per_act_token_quant and scheme.per_out_ch_quant else None
