"""What is read from a model's checkpoint, against what the model then runs under `enable`."""

import pytest
import torch
from transformers import FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import replace_with_fp8_linear

import gemmpick
from benchmarks.estimate import not_offered
from gemmpick import experiments
from gemmpick.core.key import Key
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.runtime import router
from tests.integrations.transformers.test_experts import instances, logits, small
from tests.integrations.transformers.test_linears import FEW_ROWS, transformers_calls  # noqa: F401
from tests.runtime import picks
from tests.runtime.experts_picks import TILED, select

WIDE = {"hidden_size": 128, "moe_intermediate_size": 128}
pytestmark = [pytest.mark.shipped, pytest.mark.usefixtures("recorded_here")]


def in_fp8(**settings):
    model = small(**WIDE)
    model.config.quantization_config = config = FineGrainedFP8Config(**settings)
    replace_with_fp8_linear(model, ["lm_head"], config)
    model.to_empty(device=picks.DEVICE)
    for each in (*model.parameters(), *model.buffers()):
        each.data = torch.full(each.shape, 1 / 16, device=each.device).to(each.dtype)
    return model


@pytest.mark.parametrize(
    ("make", "left"),
    [
        (small, 0),
        (lambda: small("deepseek_v3"), 0),
        (lambda: small("mixtral", hidden_act="gelu_new"), 0),
        (lambda: small("mixtral", hidden_act="relu2"), 2),
        (in_fp8, 0),
    ],
)
@pytest.mark.usefixtures("selected")
def test_each_layer_that_counts_as_reached_is_offered_to_a_selector(make, left, tmp_path):
    (model := make()).save_pretrained(tmp_path)
    select()
    picks.select("block_scaled_mm", FEW_ROWS)
    with gemmpick.enable():
        logits(model)
    coverage = [(str(x.problem), x.instance, x.reason) for x in gemmpick.coverage()]
    for source in tmp_path, model.config.to_dict() | {"dtype": "float16"}:
        (step,) = experiments.estimate(source, gpu="H100", tokens=7).steps
        assert not not_offered([step], coverage)
        assert sum(not layer.instance for layer in step.layers) == left


@pytest.mark.parametrize("activation", ["silu", "gelu_new"])
@pytest.mark.parametrize("is_loaded", [False, True])
def test_after_warm_up_the_experts_kernels_are_those_that_run(activation, is_loaded, tmp_path):
    (model := small("mixtral", hidden_act=activation)).save_pretrained(tmp_path)
    select()
    gemmpick.warm_up(model if is_loaded else tmp_path)
    assert any(
        weight.operation == "experts" for weight, _ in router.warmed if isinstance(weight, Key)
    )
    with gemmpick.enable():
        logits(model)
    assert instances() == [TILED, TILED]  # after `warm_up`, a kernel that it left out is not run


@pytest.mark.parametrize("make", [in_fp8, lambda: small("mixtral", hidden_act="gelu_new")])
@pytest.mark.usefixtures("selected")
def test_the_cache_holds_every_kernel_that_the_model_then_runs(
    make, tmp_path, monkeypatch, cached_for
):
    (model := make()).save_pretrained(tmp_path)
    select()
    picks.select("block_scaled_mm", FEW_ROWS)
    cached, launched, runner = cached_for(tmp_path), set(), TritonPlan.runner

    def watched(plan, gpu):
        launched.update(plan.binaries(gpu))
        return runner(plan, gpu)

    monkeypatch.setattr(TritonPlan, "runner", watched)
    with gemmpick.enable():
        logits(model)
    assert len(launched) > 3 and launched <= cached
