"""Makes vLLM take this machine for one with Hopper cards, while its tensors stay on the CPU."""

import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

import torch

from tests.integrations.vllm import compiled_ops


def add_module(name, **members):
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members, __spec__=ModuleSpec(name, None))


def stand_in():
    """Call this once, before anything else imports vLLM."""
    os.environ.update(
        CUDA_VISIBLE_DEVICES="",  # only then does vLLM keep Triton where it finds no driver
        HF_HUB_OFFLINE="1",
        VLLM_DISABLE_SHARED_EXPERTS_STREAM="1",
        VLLM_MOE_USE_DEEP_GEMM="0",  # its experts have no stand-in
        VLLM_NO_USAGE_STATS="1",
    )
    for name in "_C_stable_libtorch", "_moe_C_stable_libtorch", "vllm_flash_attn._vllm_fa3_C":
        add_module(f"vllm.{name}")
    add_module(
        "deep_gemm",
        fp8_gemm_nt=compiled_ops.fp8_gemm_nt,
        transform_sf_into_required_layout=lambda sf, **_: sf,  # Hopper takes them as they are
        get_mk_alignment_for_contiguous_layout=lambda: 128,
    )

    import vllm.platforms
    from vllm.platforms.cuda import NonNvmlCudaPlatform
    from vllm.platforms.interface import DeviceCapability

    def constant(value):
        return classmethod(lambda *_, **__: value)

    class Hopper(NonNvmlCudaPlatform):
        device_type = "cpu"
        dispatch_key = "CPU"
        device_count = constant(8)
        get_device_capability = constant(DeviceCapability(9, 0))
        get_device_name = constant("NVIDIA H100 80GB HBM3")
        get_device_total_memory = constant(80 << 30)
        is_pin_memory_available = constant(False)
        num_compute_units = constant(132)

    vllm.platforms._current_platform = Hopper()
    torch.accelerator.empty_cache = lambda: None

    from vllm.model_executor.layers.fused_moe import fused_moe
    from vllm.model_executor.layers.fused_moe.experts import cutlass_moe, triton_moe

    for module in fused_moe, triton_moe:
        module.invoke_fused_moe_triton_kernel = compiled_ops.fused_moe
    cutlass_moe.run_cutlass_moe_fp8 = compiled_ops.cutlass_moe
    cutlass_moe.moe_permute_unpermute_supported = lambda: False
