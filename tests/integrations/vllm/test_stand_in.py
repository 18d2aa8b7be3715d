"""The plugin is compared with vLLM's layers on the stand-in, so those must be right themselves."""

import pytest
import torch
from torch.nn import functional
from vllm.model_executor.layers.fused_moe import FusedMoE
from vllm.model_executor.layers.linear import ColumnParallelLinear

from benchmarks.serving_weights import fill
from tests.integrations.vllm.compiled_ops import scaled


def error(found, exact):
    return float((found.float() - exact).norm() / exact.norm())


def as_loaded(layer, name, expert=()):
    """A weight in float32, before vLLM has prepared it."""
    weight = getattr(layer, name).data[expert]
    for suffix in "_scale", "_scale_inv":
        if (scale := getattr(layer, name + suffix, None)) is not None:
            scale = scale.data[expert]
            return scaled(weight, scale, None if len(scale) == len(weight) else (128, 128))
    return weight.float()


@pytest.mark.parametrize(
    ("form", "kernels"),
    [
        (None, []),
        ("tensor", ["cutlass"]),
        ("dynamic", ["cutlass"]),
        ("channel", ["cutlass"]),
        ("compressed-tensor", ["cutlass"]),
        ("block", ["deep_gemm"]),
        ("compressed-block", ["deep_gemm"]),
    ],
)
def test_a_linear_layer_runs_the_kernel_that_it_runs_on_hopper(start_worker, form, kernels):
    worker = start_worker(form, tensor_parallel_size=2, rank=1)
    layer = ColumnParallelLinear(256, 512, quant_config=worker.quant, prefix="proj")
    fill(layer)
    x = torch.randn(5, 256, generator=torch.Generator().manual_seed(0))
    exact = x.float() @ as_loaded(layer, "weight").t() + layer.bias.data
    found, _ = worker.run(worker.process(layer), x)
    assert found.shape == (5, 256) and error(found, exact) < 0.05
    assert worker.calls == kernels


@pytest.mark.parametrize("form", [None, "block", "channel", "compressed-block"])
@pytest.mark.parametrize("split", [False, True])
def test_experts_sum_the_ones_that_this_rank_holds(start_worker, form, split):
    worker = start_worker(form, tensor_parallel_size=2, rank=1, enable_expert_parallel=split)
    layer = FusedMoE(4, 2, 256, 256, quant_config=worker.quant, prefix="experts")
    fill(layer)
    generator = torch.Generator().manual_seed(0)
    x, logits = (torch.randn(5, width, generator=generator) for width in (256, 4))
    chosen = logits.float().topk(2)
    shares = torch.zeros(5, 4).float().scatter(1, chosen.indices, chosen.values.softmax(-1))
    exact = 0
    for local, expert in enumerate([2, 3] if split else range(4)):
        gate_up, down = (
            as_loaded(layer.routed_experts, name, local) for name in ("w13_weight", "w2_weight")
        )
        gate, up = (x.float() @ gate_up.t()).chunk(2, -1)
        exact += shares[:, [expert]] * ((functional.silu(gate) * up) @ down.t())
    assert error(worker.run(worker.process(layer), x, logits), exact) < 0.08
    assert worker.calls == (["cutlass_experts"] if form == "channel" else ["triton_experts"] * 2)
