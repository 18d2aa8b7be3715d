"""How the plugin gets into a worker, what it says there, and when it stands aside."""

import logging
import os
import subprocess
import sys
from importlib.metadata import entry_points

import pytest
from vllm.model_executor.custom_op import op_registry_oot
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.ray.ray_env import get_env_vars_to_copy

import gemmpick
from gemmpick.integrations.vllm import linears, register, seams
from gemmpick.integrations.vllm import worker as in_worker
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.runtime import router
from tests.conftest import PYTHONPATH
from tests.integrations.vllm import test_experts, test_linears
from tests.integrations.vllm.plugin import HALF, StandInWorker, plugged_in, randn


@pytest.fixture
def logged(monkeypatch, caplog):
    monkeypatch.setattr(in_worker, "log", logging.getLogger("worker"))
    caplog.set_level(logging.INFO, "worker")
    return lambda: [each.getMessage() for each in caplog.records if each.name == "worker"]


def test_vllm_finds_the_plugin():
    assert entry_points(group="vllm.general_plugins")["gemmpick"].load() is register


@pytest.mark.parametrize("value", [None, "0"])
def test_unset_it_imports_nothing_and_sets_nothing(value):
    code = """
import os, sys
before = dict(os.environ)
from gemmpick.integrations.vllm import register
register()
assert os.environ == before and not {"torch", "vllm", "numpy"} & set(sys.modules)
"""
    variables = {"PYTHONPATH": PYTHONPATH} | ({"GEMMPICK_ENABLE": value} if value else {})
    subprocess.run([sys.executable, "-c", code], env=variables, check=True)


def test_enable_reaches_workers_in_other_processes_and_on_other_machines():
    with gemmpick.enable():
        assert os.environ["GEMMPICK_ENABLE"] == "1"
        assert "GEMMPICK_ENABLE" in get_env_vars_to_copy()
    assert os.environ["GEMMPICK_ENABLE"] == "0"


def test_one_line_names_the_layers_that_are_served_and_kept(start_worker, logged):
    inner = plugged_in(worker := start_worker("tensor", **HALF))
    linear, experts = test_linears.built(worker), test_experts.built(worker)
    inner.step = lambda: (
        worker.run(linear, randn(8, 256)),
        worker.run(experts, *test_experts.inputs()),
    )
    inner.compile_or_warm_up_model()
    [line] = logged()
    assert line.startswith("gemmpick serves fp8 256x256. vLLM keeps 4 float8_e4m3fn experts of")
    assert "the scales are neither" in line


@pytest.mark.parametrize("form", ["dynamic", "block"])
def test_warming_compiles_all_that_smaller_steps_launch(start_worker, monkeypatch, form):
    def by_rows(operation):
        instances = gemmpick.kernels.operation_named(operation).space.instances()
        ours = (x for x in instances if "tma" not in x.params and x.family != "vendor")
        return [x.name for x in sorted(ours, key=lambda x: x.params["block_m"])]

    inner = plugged_in(worker := start_worker(form, **HALF), by_rows)
    linear, experts = test_linears.built(worker), test_experts.built(worker)

    def step(tokens):
        worker.run(linear, randn(tokens, 256))
        worker.run(experts, *test_experts.inputs(tokens))

    launched = set()
    monkeypatch.setattr(
        TritonPlan, "runner", lambda plan, gpu: launched.update(plan.binaries(gpu)) or bool
    )
    monkeypatch.setattr("gemmpick.integrations.vllm.quantisers._runner", lambda *_: None)
    inner.step = lambda: step(200)
    inner.compile_or_warm_up_model()
    at_first = set(launched)
    for tokens in 1, 3, 17, 50, 129:
        step(tokens)
    assert at_first < launched <= set().union(*router.warmed.values())
    assert not [row for row in gemmpick.coverage() if "warm_up" in row.reason]


def test_under_vllms_batch_invariance_no_layer_is_served(start_worker, monkeypatch, logged):
    worker = start_worker("channel", **HALF)
    layer = test_linears.built(worker)
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    plugged_in(worker)
    worker.run(layer, randn(8, 256))
    assert worker.calls == ["cutlass"] and not gemmpick.coverage()
    assert logged() == ["gemmpick serves no layers, because VLLM_BATCH_INVARIANT is set"]


def test_changed_seams_get_one_warning_and_vllms_own_layers(start_worker, monkeypatch):
    def cutlass_scaled_mm(out, a, b, a_scales, b_scales):
        raise AssertionError("an op with other parameters was replaced")

    monkeypatch.setattr(linears, "cutlass_scaled_mm", cutlass_scaled_mm)
    monkeypatch.setattr(seams, "_libraries", {})
    monkeypatch.setattr(seams, "is_tested", False)
    monkeypatch.delitem(op_registry_oot, "RoutedExperts", raising=False)
    monkeypatch.setattr(RoutedExperts, "forward_modular", lambda self, x, routing: x)
    with pytest.warns(UserWarning, match="cutlass_scaled_mm takes out, a, b") as caught:
        plugged_in(worker := start_worker(**HALF))
    assert sum("gemmpick" in str(each.message) for each in caught) == 1
    assert not seams._libraries and type(test_experts.built(worker).routed_experts) is RoutedExperts


def test_another_plugins_experts_are_respected(start_worker, monkeypatch):
    theirs = type("TheirExperts", (RoutedExperts,), {})
    monkeypatch.setitem(op_registry_oot, "RoutedExperts", theirs)
    with pytest.warns(UserWarning, match="another plugin has put TheirExperts"):
        plugged_in(worker := start_worker(**HALF))
    assert type(test_experts.built(worker).routed_experts) is theirs


def test_a_worker_that_starts_with_the_switch_off_is_left_alone(start_worker):
    plugged_in(worker := start_worker(**HALF))
    gemmpick.disable()
    inner = StandInWorker(worker.config, 0, 0, "")
    inner.load_model()
    assert "compile_or_warm_up_model" not in vars(inner)
