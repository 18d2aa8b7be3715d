import json
import re
import shutil
from pathlib import Path

import pytest

from gemmpick import Problem, experiments, selector
from gemmpick.core.errors import InputError
from gemmpick.estimate import steps, wording
from gemmpick.estimate.result import Estimate, LayerEstimate, Step
from gemmpick.selector import installed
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
    assert own.instance == borrowed.instance and own.reason is None
    assert own.torch_us > own.picked_us
    slower = 4814 / 3352  # so few tokens are limited by memory
    assert borrowed.torch_us == pytest.approx(slower * own.torch_us, rel=0.01)
    assert borrowed.picked_us == pytest.approx(slower * own.picked_us, rel=0.01)
    assert any("NVIDIA H200's" in note for note in results[1].notes)


def test_a_type_that_the_selector_lacks_is_not_reached():
    step = step_of({Problem(4096, 4096, 4096, dtype="int8"): 2}, None)
    assert (step.speedup, step.reached) == (1, 0)
    assert "peak rates" in step.layers[0].reason


def test_options_reach_the_shapes():
    step = step_of(DENSE, tensor_parallel=2, dtype="bfloat16")
    assert layer_of(step, "down_proj").problem == "16x512x768 rc bfloat16"


def test_a_borrowed_selector_is_named():
    with pytest.warns(UserWarning, match="borrows"):
        result = experiments.estimate(DENSE, gpu="H100 PCIe", tokens=1)
    assert "the times are NVIDIA H100 80GB HBM3's" in result.notes[0]


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (DENSE, {"gpu": "T4"}, "no selector for Tesla T4"),
        (DENSE, {"selector": ROOT / "tests/released/selector.json", "gpu": None}, "no model"),
        (DENSE, {"tokens": [0]}, "count of tokens must be from 1"),
        (DENSE, {"tokens": []}, "give from 1"),
        (DENSE, {"dtype": "int8"}, "not int8"),
        (DENSE | {"model_type": "mamba"}, {}, "gemmpick.record"),
        ([(1, 2, 3)], {"tokens": 5}, "for a model's config"),
        ([(1, 2, 3), (4, 5, 6)], {}, "limited to 1 distinct"),
    ],
)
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
