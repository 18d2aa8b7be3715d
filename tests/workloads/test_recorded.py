"""Configs that only transformers can read."""

import json
import tarfile

import pytest

from gemmpick import experiments
from gemmpick.core.errors import InputError
from gemmpick.workloads.model_config import read_model, recorded
from gemmpick.workloads.model_config.source import model_at
from tests.workloads.configs import DENSE, MOE
from tests.workloads.test_model_shapes import DECODER, SIZES, built, configured, listed, ran

transformers = pytest.importorskip("transformers")

EXPERTS = {"num_local_experts": 8, "num_experts_per_tok": 3}
SETTINGS = {"phi": SIZES, "starcoder2": SIZES, "minimax_m2": DECODER | EXPERTS}


def model_of(model_type, settings):
    return built(configured(model_type, settings), transformers.AutoModelForCausalLM)


@pytest.mark.parametrize("model_type", SETTINGS)
@pytest.mark.usefixtures("recorded_here")
def test_the_products_are_those_that_the_model_runs(model_type):
    model = model_of(model_type, SETTINGS[model_type])
    assert listed(model.config.to_dict()) == ran(model)


@pytest.mark.parametrize(("limit", "is_reached"), [({}, True), ({"hidden_act": "relu2"}, False)])
@pytest.mark.usefixtures("recorded_here")
def test_transformers_says_what_a_checkpoints_experts_compute(tmp_path, limit, is_reached):
    model = model_of("minimax_m2", SETTINGS["minimax_m2"] | limit)
    model.to_empty(device="cpu").save_pretrained(tmp_path)
    assert listed(model_at(tmp_path)) == listed(model.config.to_dict())
    (step,) = experiments.estimate(tmp_path, gpu="H100", tokens=4).steps
    assert [bool(x.instance) for x in step.layers if "experts" in x.layer] == [is_reached] * 2


def test_a_process_of_its_own_records_and_runs_none_of_a_models_code(tmp_path, monkeypatch):
    values = MOE | {"model_type": "minimax_m2", "head_dim": 64, "auto_map": {"AutoModel": "own.A"}}
    (tmp_path / "config.json").write_text(json.dumps(values))
    for name in "own", "transformers":
        (tmp_path / f"{name}.py").write_text("open('ran', 'w')")
    monkeypatch.chdir(tmp_path)
    assert listed(model_at(tmp_path)) == listed(MOE)
    assert not (tmp_path / "ran").exists()


def test_a_process_that_passes_its_limit_is_stopped(monkeypatch):
    limits = f"({recorded.MAX_RECORDING_SECONDS}, "
    monkeypatch.setattr(recorded, "_PROGRAM", recorded._PROGRAM.replace(limits, "(1, "))
    with pytest.raises(InputError, match="it was stopped"):
        read_model(DENSE | {"model_type": "starcoder2", "num_hidden_layers": 1000})


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"model_type": "never_seen"}, "has no architecture 'never_seen'"),
        ({"model_type": "resnet"}, "its input is pixel_values"),
        ({"model_type": "opt", "num_hidden_layers": 10**6}, "limit of 1,000 layers"),
    ],
)
@pytest.mark.usefixtures("recorded_here")
def test_a_refusal_names_its_cause(values, cause):
    with pytest.raises(InputError, match=cause):
        read_model(values)


@pytest.fixture(scope="module")
def public(shared, tmp_path_factory):
    with tarfile.open(shared / "configs/model_configs.tar.xz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("configs"), filter="data")
    return folder


@pytest.mark.parametrize(
    ("name", "layers", "first"),
    [
        ("Llama-4-Scout-17B-16E-Instruct", 48, (16384, 5120)),
        ("GLM-5-FP8", 75, (4096, 6144)),
        ("gemma-4-26B-A4B", 30, (1408, 2816)),
        ("Step-3.7-Flash", 42, (2560, 4096)),  # whose config is flat, where transformers nests it
    ],
)
@pytest.mark.usefixtures("recorded_here")
def test_a_public_config_gives_its_experts_and_its_head(public, name, layers, first):
    source = model_at(next(public.rglob(f"*--{name}_config.json")))
    configured(source.values["model_type"], {})  # which skips on an older transformers
    text, calls = source.values.get("text_config", source.values), read_model(source).calls
    found = {layer.last_name: (layer.n, layer.k, count) for layer, count in calls.items()}
    assert found["gate_up_proj"] == (*first, layers)
    assert found["lm_head"] == (text["vocab_size"], text["hidden_size"], 1)
