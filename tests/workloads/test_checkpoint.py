import json
from collections import Counter

import pytest

from gemmpick import experiments
from gemmpick.core.errors import InputError
from gemmpick.workloads import read_workload
from tests.workloads.configs import BLOCK_FP8

CONFIG = {
    "model_type": "never_seen",
    "architectures": ["NeverSeenForCausalLM"],
    "dtype": "bfloat16",
    "num_hidden_layers": 2,
    "num_experts_per_tok": 2,
}
TENSORS = {
    "model.embed_tokens.weight": [1000, 256],
    "model.layers.0.mix.weight": [512, 256],
    "model.layers.1.mix.weight": [512, 256],
    "model.layers.1.out.weight": [256, 512],
    "model.layers.1.out.bias": [256],
    "model.layers.1.norm.weight": [256],
    "model.layers.1.conv1d.weight": [256, 1, 4],
    "model.layers.2.mix.weight": [512, 256],
    "vision_tower.fc.weight": [64, 64],
}


def save(folder, tensors, config=CONFIG, name="model.safetensors", dtypes=None):
    """Only the header, so a reader that needs the data fails."""
    entries = {
        key: {"dtype": (dtypes or {}).get(key, "BF16"), "shape": shape}
        for key, shape in tensors.items()
    }
    header = json.dumps({"__metadata__": {"format": "pt"}, **entries}).encode()
    (folder / name).write_bytes(len(header).to_bytes(8, "little") + header)
    (folder / "config.json").write_text(json.dumps(config))


def test_an_unknown_architectures_matrices_are_read_from_every_shard(tmp_path):
    items = list(TENSORS.items())
    save(tmp_path, dict(items[:2]), name="model-00001-of-00002.safetensors")
    with pytest.raises(InputError, match="1 of 2 safetensors"):
        read_workload([tmp_path])
    save(tmp_path, dict(items[2:]), name="model-00002-of-00002.safetensors")
    counts = read_workload([tmp_path], tokens=[4]).counts
    assert {(each.n, each.k, each.bias): calls for each, calls in counts.items()} == {
        (512, 256, False): 2,
        (256, 512, True): 1,
        (1000, 256, False): 1,
    }


def test_the_header_says_which_layers_are_fp8(tmp_path):
    save(tmp_path, TENSORS, CONFIG | BLOCK_FP8, dtypes={"model.layers.1.out.weight": "F8_E4M3"})
    counts = read_workload([tmp_path], tokens=[4]).counts
    assert [each.as_dict()["k"] for each in counts if each.operation == "block_scaled_mm"] == [512]


@pytest.mark.parametrize(
    "experts",
    [
        {f"model.layers.0.mlp.experts.{i}.down_proj.weight": [256, 128] for i in range(8)},
        {"model.layers.0.mlp.experts.down_proj": [8, 256, 128]},
    ],
)
def test_experts_of_an_unknown_form_count_for_no_gain(tmp_path, experts):
    save(tmp_path, TENSORS | experts)
    (step,) = experiments.estimate(tmp_path, gpu="H100", tokens=4).steps
    (layer,) = (each for each in step.layers if not each.instance)
    assert (layer.problem, layer.calls) == ("4x256x128 rc bfloat16 experts=2/8", 1)
    assert layer.assumed and 0 < step.reached < 1


@pytest.mark.parametrize(
    ("tensors", "dtype", "cause"),
    [
        ({"a.qweight": [8, 8]}, "I32", "packed"),
        ({"a.weight": [8, 8]}, "U8", "packed"),
        ({"a.weight": [16, 16]}, "F8_E4M3", "no fp8 quantisation"),
        ({"h.0.c_attn.weight": [8, 24]}, "BF16", "transposed"),
        ({"a.weight": [8, 8, 8]}, "BF16", "3-D"),
        ({"a.weight": [8, "8"]}, "BF16", "damaged"),
        ({"a.weight": [8, 0]}, "BF16", "no weights"),
        ({"a.weight": [8]}, "BF16", "no linear layer"),
    ],
)
def test_sizes_are_never_guessed(tmp_path, tensors, dtype, cause):
    save(tmp_path, tensors, dtypes=dict.fromkeys(tensors, dtype))
    with pytest.raises(InputError, match=cause):
        read_workload([tmp_path])


@pytest.mark.parametrize(("content", "cause"), [(b"", "damaged"), (b"version https:", "Git LFS")])
def test_a_file_with_no_header_is_named(tmp_path, content, cause):
    save(tmp_path, TENSORS)
    (tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(InputError, match=rf"model\.safetensors: .*{cause}"):
        read_workload([tmp_path])


@pytest.mark.parametrize("model_type", ["starcoder2", "opt", "phi"])
def test_a_saved_model_gives_its_linear_layers(tmp_path, model_type):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 100}
    config = transformers.AutoConfig.for_model(
        model_type, num_hidden_layers=2, num_attention_heads=4, **sizes
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.save_pretrained(tmp_path)
    layers = [each for each in model.modules() if isinstance(each, torch.nn.Linear)]
    counts = read_workload([tmp_path], tokens=[4]).counts
    assert {(each.n, each.k, each.bias): calls for each, calls in counts.items()} == Counter(
        (*each.weight.shape, each.bias is not None) for each in layers
    )
