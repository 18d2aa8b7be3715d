import pytest
import torch
from torch import nn
from vllm.model_executor.layers.fused_moe import FusedMoE
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.layers.quantization.utils import fp8_utils

import gemmpick
from gemmpick.integrations.vllm import seams
from gemmpick.kernels.experts.problem import ExpertsGemm
from tests.integrations.vllm.plugin import HALF, both_ways, plugged_in, randn, vllm_first, worst_row

FP8_BOUND = 0.05  # a last bit can move a large value between the GEMMs to the next fp8
GPT_OSS = {"has_bias": True, "activation": "swigluoai"}


@pytest.fixture(autouse=True)
def exact_scales(monkeypatch):
    """vLLM would round an input's scales to powers of two, and so round its values otherwise."""
    monkeypatch.setattr(fp8_utils, "is_deep_gemm_e8m0_used", lambda: False)


def built(worker, **more):
    return worker.load(FusedMoE(4, 2, 256, 256, quant_config=worker.quant, prefix="moe", **more))


def inputs(tokens=5):
    return randn(tokens, 256), randn(tokens, 4, seed=1)


@pytest.mark.parametrize(
    ("form", "options", "bound"),
    [
        (None, {}, 0.003),
        (None, {"activation": "gelu"}, 0.003),
        (None, {"activation": "gelu_tanh"}, 0.003),
        (None, {"renormalize": False}, 0.003),
        (None, GPT_OSS, 0.003),
        ("block", {}, FP8_BOUND),
        ("compressed-block", {}, FP8_BOUND),
        ("channel", {}, FP8_BOUND),
    ],
)
def test_each_form_runs_on_our_kernels_and_gives_vllms_result(start_worker, form, options, bound):
    plugged_in(worker := start_worker(form, **HALF))
    ours, theirs, rows = both_ways(worker, built(worker, **options), *inputs())
    assert len(rows) == 2 and all(row.instance for row in rows), rows
    assert all(ExpertsGemm.of(row.problem).is_scaled == bool(form) for row in rows)
    assert not worker.calls and worst_row(ours, theirs) < bound


@pytest.mark.parametrize("form", [None, "block", "channel"])
def test_under_tensor_parallelism_a_rank_runs_its_share_of_every_expert(start_worker, form):
    plugged_in(worker := start_worker(form, tensor_parallel_size=2, rank=1, **HALF))
    ours, theirs, rows = both_ways(worker, built(worker), *inputs())
    assert all(row.instance for row in rows) and not worker.calls
    assert all(ExpertsGemm.of(row.problem)[2:5] == (4, 256, 128) for row in rows)
    assert worst_row(ours, theirs) < (FP8_BOUND if form else 0.003)


@pytest.mark.parametrize("rank", [0, 1])
def test_under_expert_parallelism_ids_are_global_so_vllm_keeps_the_layer(start_worker, rank):
    split = {"tensor_parallel_size": 2, "enable_expert_parallel": True, "rank": rank}
    plugged_in(worker := start_worker(**split, **HALF))
    assert_kept(worker, built(worker), "several GPUs")


def assert_kept(worker, layer, reason):
    ours, theirs, rows = both_ways(worker, layer, *inputs())
    assert rows and all(not row.instance and reason in row.reason for row in rows), rows
    assert worker.calls and torch.equal(ours, theirs)


@pytest.mark.parametrize(
    ("form", "engine", "options", "reason"),
    [
        ("tensor", {}, {}, "scales"),
        ("dynamic", {}, {}, "scales"),
        (None, {"enable_lora": True}, {}, "LoRA"),
        (None, {}, {"swiglu_limit": 0.5}, "clamped"),
        (None, {}, {"activation": "relu2_no_mul"}, "no activation"),
    ],
)
def test_what_we_do_not_implement_stays_with_vllm(start_worker, form, engine, options, reason):
    plugged_in(worker := start_worker(form, **engine, **HALF))
    assert_kept(worker, built(worker, **options), reason)


def test_weights_on_the_input_stay_with_vllm(start_worker):
    plugged_in(worker := start_worker(**HALF))
    layer = FusedMoE(4, 1, 256, 256, prefix="moe", apply_router_weight_on_input=True)
    assert_kept(worker, worker.load(layer), "scale the input")


def test_vllm_still_adds_its_shared_experts_and_its_factor(start_worker):
    plugged_in(worker := start_worker(**HALF))
    layer = built(worker, shared_experts=nn.Linear(256, 256), routed_scaling_factor=2.5)
    ours, theirs, rows = both_ways(worker, layer, *inputs())
    assert all(row.instance for row in rows) and worst_row(ours, theirs) < 0.003


def test_vllm_runs_the_whole_layer_where_its_kernel_is_picked(start_worker):
    plugged_in(worker := start_worker(**HALF), vllm_first)
    assert_kept(worker, built(worker), "picked")


def test_vllm_runs_each_largest_step_too_so_that_it_reserves_its_memory(start_worker):
    plugged_in(worker := start_worker(**HALF))
    layer, ran = built(worker), []
    for tokens in 5, 3, 5, 6:
        worker.calls.clear()
        worker.run(layer, *inputs(tokens))
        ran.append(bool(worker.calls))
    assert ran == [True, False, False, True]


def test_new_weights_are_used(start_worker):
    plugged_in(worker := start_worker(**HALF))
    before, *_ = both_ways(worker, layer := built(worker), *inputs())
    layer.routed_experts.w2_weight.data = layer.routed_experts.w2_weight * 2
    assert worst_row(worker.run(layer, *inputs()), 2 * before) < 0.003


@pytest.mark.parametrize("factor", [1, 2])
def test_an_untested_release_is_checked_first(start_worker, monkeypatch, recwarn, factor):
    """The factor stands for an option of a later vLLM that the plugin does not know."""
    monkeypatch.setattr(seams, "is_tested", False)
    plugged_in(worker := start_worker(**HALF))
    real = RoutedExperts.forward_modular
    monkeypatch.setattr(RoutedExperts, "forward_modular", lambda *given: real(*given) * factor)
    ours, theirs, rows = both_ways(worker, built(worker), *inputs())
    assert all(bool(row.instance) == (factor == 1) for row in rows)
    assert worst_row(ours, theirs) < 0.003
    assert sum("other results" in str(each.message) for each in recwarn) == factor - 1


def test_our_batch_invariance_refuses_a_layer_that_vllm_keeps(start_worker):
    plugged_in(worker := start_worker("tensor", **HALF))
    layer = built(worker)
    with gemmpick.configure(batch_invariant=True), pytest.raises(ValueError, match="scales"):
        worker.run(layer, *inputs())
