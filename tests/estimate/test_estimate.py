import json
import re
import shutil
from pathlib import Path

import pytest

from gemmpick import Problem, experiments, selector
from gemmpick.core.errors import InputError
from gemmpick.estimate import steps, wording
from gemmpick.estimate.result import Estimate, LayerEstimate, Step
from gemmpick.estimate.times import LayerTimes
from gemmpick.selector import cards, installed
from gemmpick.workloads import read_workload
from tests.conftest import ROOT
from tests.workloads.configs import BLOCK_FP8, DENSE, MOE


def step_of(model, tokens=16, **options):
    (step,) = experiments.estimate(model, gpu="H100", tokens=tokens, **options).steps
    return step


def layer_of(step, name):
    return next(layer for layer in step.layers if name in layer.layer)


def test_a_step_is_the_sum_of_the_selectors_predictions(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(DENSE))
    counts = read_workload([tmp_path], tokens=[16]).counts

    def total(instance):
        options = {"dtype": "float16", "gpu": "H100", "instance": instance}
        return sum(calls * selector.predict(*p[:3], **options) for p, calls in counts.items())

    step = step_of(tmp_path)
    assert (step.torch_us, step.picked_us) == pytest.approx((total("torch"), total(None)))
    assert (step.tokens, step.reached) == (16, pytest.approx(1))
    assert layer_of(step, "k_proj").layer == "self_attn.k_proj, self_attn.v_proj"
    savings = [layer.saved_us for layer in step.layers]
    assert savings == sorted(savings, reverse=True)
    as_workload = step_of(counts, None)
    assert (as_workload.tokens, as_workload.picked_us) == (None, pytest.approx(step.picked_us))


@pytest.mark.parametrize(
    ("config", "name", "reason"),
    [
        (MOE, "experts.down_proj", "--operation experts"),
        (DENSE | BLOCK_FP8, "up_proj", "block-scaled"),
    ],
)
@pytest.mark.usefixtures("only_dense_ships")
def test_products_with_no_selector_cost_time_and_gain_nothing(config, name, reason):
    result = experiments.estimate(config, gpu="H100", tokens=16)
    (step,) = result.steps
    layer = layer_of(step, name)
    assert layer.instance is None
    assert layer.picked_us == layer.torch_us > 0
    unreached = sum(each.torch_us for each in step.layers if each.reason)
    assert step.reached == pytest.approx(1 - unreached / step.torch_us)
    assert reason in result.notes[0]


@pytest.mark.parametrize(("tokens", "active"), [(1, 2), (4096, 16)])
@pytest.mark.usefixtures("only_dense_ships")
def test_experts_cost_what_the_routed_ones_do(tokens, active):
    dense_us = selector.predict(
        tokens * 2 // active, 512 * active, 1536, dtype="float16", gpu="H100", instance="torch"
    )
    layer = layer_of(step_of(MOE, tokens), "experts.down_proj")
    assert layer.torch_us == pytest.approx(3 * dense_us)


@pytest.mark.parametrize(
    ("config", "name"), [(MOE, "experts.down_proj"), (DENSE | BLOCK_FP8, "up_proj")]
)
@pytest.mark.filterwarnings("ignore:times predicted for float16")
def test_a_borrowed_selectors_times_are_scaled_to_the_card(config, name, tmp_path, monkeypatch):
    def of_the_h200_alone(operation):
        shutil.copy(Path(installed.SHIPPED_FOLDER, operation, "h200.json"), tmp_path)
        return installed.Installed(tmp_path)

    monkeypatch.setattr(installed, "of_operation", of_the_h200_alone)
    results = [experiments.estimate(config, gpu=gpu, tokens=4) for gpu in ("H200", "H100")]
    own, borrowed = (layer_of(result.steps[0], name) for result in results)
    assert own.instance == borrowed.instance and "scaled by" not in (own.reason or "")
    assert own.torch_us > own.picked_us
    slower = 4814 / 3352  # so few tokens are limited by memory
    assert borrowed.torch_us == pytest.approx(slower * own.torch_us, rel=0.01)
    assert borrowed.picked_us == pytest.approx(slower * own.picked_us, rel=0.01)
    assert any("NVIDIA H200's" in note for note in results[1].notes)


def test_a_type_that_the_selector_lacks_is_not_reached():
    step = step_of({Problem(4096, 4096, 4096, dtype="int8"): 2}, None)
    assert (step.speedup, step.reached) == (1, 0)
    assert "peak rates" in step.layers[0].reason


BLOCKS = BLOCK_FP8["quantization_config"]
INT4_GROUP = {"targets": ["Linear"], "weights": {"type": "int", "num_bits": 4}}
FP8_GROUP = {
    "targets": ["Linear"],
    "weights": {"type": "float", "num_bits": 8, "strategy": "channel"},
    "input_activations": {"type": "float", "num_bits": 8, "strategy": "token"},
}


@pytest.mark.parametrize("config", [DENSE, MOE])
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"quant_method": "fbgemm_fp8"}, "fbgemm_fp8"),
        ({"quant_method": "fp8", "activation_scheme": "static"}, "static"),
        (
            {"quant_method": "compressed-tensors", "config_groups": {"a": FP8_GROUP}},
            "compressed-tensors",
        ),
        ({"quant_algo": "FP8"}, "modelopt"),
        (BLOCKS | {"activation_scheme": "static"}, "static"),
        (BLOCKS | {"scale_fmt": "ue8m0"}, "not float32"),
        (BLOCKS | {"weight_block_size": [64, 64]}, "128x128"),
        (BLOCKS | {"weight_block_size": [1, 32]}, "128x128"),
        (BLOCKS | {"quant_algo": "MIXED_PRECISION"}, "MIXED_PRECISION"),
        ({"quant_method": "awq", "bits": 4}, "awq"),
        ({"quant_method": "gptq", "bits": 4}, "gptq"),
        ({"quant_method": "mxfp4"}, "mxfp4"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "NVFP4"),
        ({"load_in_4bit": True}, "bitsandbytes"),
        ({"quant_method": "compressed-tensors", "config_groups": {"a": INT4_GROUP}}, "compressed"),
    ],
)
def test_quantised_layers_that_gemmpick_never_sees_are_not_reached(config, settings, cause):
    step = step_of(config | {"quantization_config": settings})
    for layer in step.layers:
        if layer.layer in ("lm_head", "mlp.gate"):
            assert layer.instance
        else:
            assert (layer.instance, layer.saved_us, layer.assumed) == (None, 0, True)
            assert cause in layer.reason
    assert step.speedup == (None if step.saved_us else 1)
    assert 0 < step.reached < 0.5


@pytest.mark.parametrize("settings", [{"hidden_act": "relu2"}, {"swiglu_limit": 7.0}])
def test_experts_with_another_gate_are_not_reached(settings):
    layer = layer_of(step_of(MOE | settings), "experts.down_proj")
    assert layer.instance is None and "activations" in layer.reason


def test_a_quantised_head_is_not_reached():
    config = DENSE | {"quantization_config": {"quant_method": "gptq", "lm_head": True}}
    result = experiments.estimate(config, gpu="H100", tokens=1)
    assert wording.conclusion(result) == "No GEMM is reached, so there is no gain."
    assert not wording.how_to_enable(result)


def test_an_unknown_time_leaves_no_total_speedup():
    layers = (
        LayerEstimate("a", "", 1, 25, 5, "x", None),
        LayerEstimate("b", "", 1, 75, 75, None, "why", assumed=True),
    )
    result = Estimate("m", "llama", "H100", 1, (Step(8, layers),), ())
    assert result.as_dict()["steps"][0]["speedup"] is None and not result.worthwhile
    assert wording.step_cells(result.steps[0]) == ["8", *["unknown"] * 3, "about 25%"]
    assert re.search(r"no total.* 75% .*not reached.*save 20\.0", wording.conclusion(result))


@pytest.mark.parametrize(
    ("config", "name"),
    [
        (MOE | {"intermediate_size": 192}, "experts.gate_up_proj"),
        (MOE | {"intermediate_size": 192}, "experts.down_proj"),
        (DENSE | {"intermediate_size": 8}, "up_proj"),
    ],
)
def test_sizes_that_the_kernels_refuse_are_not_reached(config, name):
    layer = layer_of(step_of(config | BLOCK_FP8), name)
    assert (layer.instance, layer.saved_us) == (None, 0)
    assert "multiples of" in layer.reason


def test_an_outer_product_is_not_reached():
    step = step_of([(512, 512, 1)], None)
    assert (step.speedup, step.reached) == (1, 0)


@pytest.mark.parametrize("config", [DENSE, MOE, DENSE | BLOCK_FP8])
def test_the_output_names_the_engine_and_what_gives_the_gain(config):
    result = experiments.estimate(config, gpu="H100", tokens=[1, 16])
    assert "`GEMMPICK_ENABLE=1 python program.py`" in wording.how_to_enable(result)
    assert result.as_dict()["engine"] == "transformers" and "transformers" in wording.title(result)


def test_the_head_scores_only_the_last_token_of_each_request():
    step = step_of(DENSE, 64, requests=2)
    rows = {name: layer_of(step, name).problem.partition("x")[0] for name in ("lm_head", "q_proj")}
    assert rows == {"lm_head": "2", "q_proj": "64"}


def test_a_recordings_other_operations_are_estimated(tmp_path):
    (path := tmp_path / "gemms.csv").write_text(
        "m,n,k,key_operation,key_rows,key_groups,key_n,key_k,count\n"
        "16,512,512,,,,,,1\n"
        ",,,grouped_mm,128,16,1024,512,3\n"
        ",,,grouped_mm,128,16,1023,512,2\n"
    )
    step = step_of(path, None)
    reached = {layer.calls: bool(layer.instance) for layer in step.layers}
    assert reached == {1: True, 3: True, 2: False}
    assert 0 < step.reached < 1


@pytest.mark.filterwarnings("ignore:.*borrows")
@pytest.mark.parametrize("problem", [Problem(8192, 8192, 8192), Problem(1, 16384, 16384)])
def test_a_borrowed_time_is_one_that_the_card_could_reach(problem):
    (step,) = experiments.estimate([problem], gpu="H100 NVL").steps
    assert step.picked_us >= cards.named("H100 NVL").roofline_us(problem)


def test_options_reach_the_shapes():
    step = step_of(DENSE, tensor_parallel=2, dtype="bfloat16")
    assert layer_of(step, "down_proj").problem == "16x512x768 rc bfloat16"


def test_a_borrowed_selector_is_named():
    with pytest.warns(UserWarning, match="borrows"):
        result = experiments.estimate(DENSE, gpu="H100 PCIe", tokens=1)
    assert "the times are NVIDIA H200 (green context)'s" in result.notes[0]


@pytest.mark.filterwarnings("ignore:.*borrows")
def test_fewer_sms_count_once_in_a_borrowed_time():
    """Such a product takes as long as its arithmetic, on whatever SMs the card has."""
    problem, picker = Problem(16384, 16384, 16384), installed.Installed(installed.SHIPPED_FOLDER)
    cut = cards.named("H200")._replace(name="NVIDIA H200 cut", sms=96, tflops=1071 * 96 / 132)
    whole_us, cut_us = (
        LayerTimes(picker, card, "transformers").dense(problem).torch_us for card in ("H200", cut)
    )
    assert cut_us / whole_us == pytest.approx(132 / 96, rel=0.1)


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (DENSE, {"gpu": "T4"}, "no selector for Tesla T4"),
        (DENSE, {"selector": ROOT / "tests/released/selector.json", "gpu": None}, "no model"),
        pytest.param(
            DENSE,
            {"gpu": "H20"},
            "peak rates are 148 and",
            marks=pytest.mark.filterwarnings("ignore:.*borrows"),
        ),
        (DENSE, {"tokens": [0]}, "count of tokens must be from 1"),
        (DENSE, {"tokens": []}, "give from 1"),
        (DENSE, {"engine": "sglang"}, "transformers or vllm, not 'sglang'"),
        (DENSE, {"requests": 0}, "count of requests"),
        (DENSE, {"dtype": "int8"}, "not int8"),
        (DENSE | {"model_type": "mamba"}, {}, "gemmpick.record"),
        ([(1, 2, 3)], {"tokens": 5}, "for a model's config"),
        ([(1, 2, 3), (4, 5, 6)], {}, "limited to 1 distinct"),
    ],
)
@pytest.mark.usefixtures("without_transformers")
def test_refusals_name_the_cause(monkeypatch, model, options, cause):
    monkeypatch.setattr(steps, "MAX_PROBLEMS", 1)
    with pytest.raises(InputError, match=cause):
        experiments.estimate(model, **{"gpu": "H100"} | options)


@pytest.mark.parametrize(
    ("torch_us", "words"),
    [
        ((101, 104), r"^The gain is too small to be worth it: at most 1\.040"),
        ((120, 104), r"1\.20. as fast at 1 token\. At 64 tokens the gain is too small"),
        ((110, 130), r"1\.30. as fast at 64 tokens\.$"),
    ],
)
def test_the_conclusion_says_where_the_gain_is_too_small(torch_us, words):
    both = tuple(
        Step(tokens, (LayerEstimate("a", "", 1, us, 100, "x", None),))
        for tokens, us in zip((1, 64), torch_us, strict=True)
    )
    assert re.search(words, wording.conclusion(Estimate("m", "llama", "H100", 1, both, ())))


def test_the_report_draws_the_times_and_keeps_names_as_text(tmp_path):
    (config := tmp_path / "<b>$steps.json").write_text(json.dumps(MOE))
    step = step_of(config, report=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;$steps.json" in page and "<b>$steps" not in page
    widths = [float(width) for width in re.findall(r'style="width: ([\d.]+)%', page)[:4]]
    assert sum(widths[:2]) / sum(widths[2:]) == pytest.approx(step.speedup, rel=1e-3)
    assert widths[1] / sum(widths[:2]) == pytest.approx(step.reached, rel=1e-3)
    with pytest.raises(InputError, match="one of the inputs"):
        step_of(config, report=config)


def test_an_empty_config_is_named_whatever_the_options(tmp_path):
    (path := tmp_path / "config.json").touch()
    with pytest.raises(InputError, match=r"config\.json"):
        experiments.estimate(path, gpu="H100", tokens=8)
