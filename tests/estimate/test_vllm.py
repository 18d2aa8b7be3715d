"""`--engine vllm`. tests/integrations/vllm compares it with vLLM's own layers."""

import csv
import json
from types import SimpleNamespace

import pytest

from gemmpick import experiments
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.estimate import reach, wording
from gemmpick.experiments.api.inputs import counts_of
from gemmpick.selector import installed
from gemmpick.selector.cards import H100
from gemmpick.workloads.model_config import read_model
from tests.workloads.configs import BLOCK_FP8, DENSE, MOE


def sizes(config, tokens, *arguments):
    products = read_model(config, *arguments, engine="vllm").products(tokens)
    return {each.layer.name: each.problem[:3] for each in products}


def test_layers_are_fused_after_they_are_split_and_padded_to_a_graph():
    assert sizes(DENSE, 13, 4) == {
        "self_attn.qkv_proj": (16, 128 + 2 * 64, 512),  # with a copy of one key-value head
        "self_attn.o_proj": (16, 512, 128),
        "mlp.gate_up_proj": (16, 768, 512),
        "mlp.down_proj": (16, 512, 384),
        "lm_head": (13, 256, 512),
    }


def test_a_long_step_is_one_prompt():
    found = sizes(DENSE, 2047)
    assert (found["mlp.down_proj"][0], found["lm_head"][0]) == (2047, 1)


def test_the_output_names_vllm_and_its_command(cli, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(DENSE))
    options = "--gpu", "H100", "--engine", "vllm", "--tensor-parallel", "2", "--report", "a.html"
    text = " ".join(cli("estimate", "config.json", *options).stdout.split())
    assert "in vLLM on" in text and "tokens vLLM gemmpick" in text
    assert "`GEMMPICK_ENABLE=1 vllm serve MODEL --tensor-parallel-size 2`" in text
    assert "vllm serve" in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize(
    ("tokens", "switch", "installed", "on_flashinfer"),
    [
        (8, "1", (), True),
        (8, "1", ("vllm", "flashinfer"), True),
        (8, "1", ("vllm",), False),
        (8, "0", (), False),
        (32, "1", (), False),
    ],
)
def test_no_gain_is_promised_where_flashinfer_runs(
    monkeypatch, tokens, switch, installed, on_flashinfer
):
    monkeypatch.setenv(reach.FLASHINFER_SWITCH, switch)
    monkeypatch.setattr(reach, "find_spec", installed.__contains__)
    options = {"gpu": "H100", "engine": "vllm", "dtype": "bfloat16"}
    result = experiments.estimate(DENSE | BLOCK_FP8, tokens=tokens, **options)
    assert result.as_dict()["engine"] == "vllm"
    assert any("FlashInfer" in note for note in result.notes) == on_flashinfer
    assert not on_flashinfer or "about" in wording.step_cells(result.steps[0])[-1]


@pytest.mark.filterwarnings("ignore")
def test_workloads_lists_the_engines_problems_and_they_read_back(cli, tmp_path):
    (config := tmp_path / "config.json").write_text(json.dumps(MOE | BLOCK_FP8))
    operation = "vllm_block_scaled_mm"
    text = cli("workloads", config, "--operation", operation, "--csv").stdout
    assert {row["key_n"] for row in csv.DictReader(text.splitlines())} == {"768", "512"}
    (table := tmp_path / "layers.csv").write_text(text)
    assert counts_of(table, operation=operation) == counts_of(config, operation=operation)


@pytest.mark.filterwarnings("ignore")
def test_a_workload_for_tuning_follows_the_engine_and_its_parallelism(tmp_path):
    (config := tmp_path / "config.json").write_text(json.dumps(MOE))
    dense = counts_of(config, engine="vllm", tensor_parallel=2)
    assert {each[1:3] for each in dense} == {(384, 512), (512, 256), (16, 512), (512, 512)}
    experts = counts_of(config, operation="vllm_experts", tensor_parallel=2)
    assert {each.as_dict()["intermediate"] for each in experts} == {768}


class StatedTimes:
    """A selector that predicts 10 µs for vLLM's kernel, and a stated time for its one other."""

    file, own = SimpleNamespace(gpu=H100), Instance("own", "own", ())

    def __init__(self, **own_us):
        self._own_us = own_us

    def serving(self, gpu):
        return self

    def predicted_us(self, key, instances, gpu):
        own_us = self._own_us[key.as_dict().get("gemm", "linear")]
        return [10 if each == VENDOR else own_us for each in instances]

    def ranking(self, key, gpu, top):
        return sorted([VENDOR, self.own], key=lambda each: self.predicted_us(key, [each], gpu))


@pytest.mark.parametrize(("down_us", "saved_us"), [(8, (5, 2)), (12, (5, -2)), (20, (0, 0))])
def test_a_layer_of_experts_is_left_to_vllm_whole_or_not_at_all(monkeypatch, down_us, saved_us):
    selector = StatedTimes(linear=6, gate_up=5, down=down_us)
    monkeypatch.setattr(installed, "of_operation", lambda operation: selector)
    config = MOE | BLOCK_FP8 | {"num_hidden_layers": 1}
    (step,) = experiments.estimate(config, gpu="H100", engine="vllm", tokens=64).steps
    saved = {layer.layer.rpartition(".")[2]: layer.saved_us for layer in step.layers}
    assert (saved["gate_up_proj"], saved["down_proj"]) == saved_us
    assert saved["qkv_proj"] == 4 and step.reached == pytest.approx(1) and step.speedup
