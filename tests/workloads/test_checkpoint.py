from collections import Counter

import pytest

from gemmpick import experiments
from gemmpick.core.errors import InputError
from gemmpick.workloads import read_workload
from gemmpick.workloads.model_config import read_model
from gemmpick.workloads.model_config.source import model_at
from tests.workloads.configs import BLOCK_FP8, DENSE, TENSORS, UNSEEN, save

pytestmark = pytest.mark.usefixtures("without_transformers")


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
    save(tmp_path, TENSORS, UNSEEN | BLOCK_FP8, dtypes={"model.layers.1.out.weight": "F8_E4M3"})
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
        ({"a.weight": [16, 16]}, "F8_E4M3", "no scales for them"),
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


def layers_in(folder, *arguments):
    return {layer.name: layer for layer in read_model(model_at(folder), *arguments).calls}


def save_layer(folder, settings, **tensors):
    named = {f"model.layers.0.mix.{name}": each for name, each in tensors.items()}
    shapes, dtypes = ({name: each[at] for name, each in named.items()} for at in (1, 0))
    head = {"lm_head.weight": [1000, 256]}
    save(folder, shapes | head, UNSEEN | {"quantization_config": settings}, dtypes=dtypes)


INT4 = {"weights": {"type": "int", "num_bits": 4}}


@pytest.mark.parametrize(
    ("settings", "tensors"),
    [
        (
            {"quant_method": "gptq", "bits": 4},
            {
                "qweight": ("I32", [32, 512]),
                "scales": ("F16", [2, 512]),
                "qzeros": ("I32", [2, 64]),
            },
        ),
        (
            {"quant_method": "awq", "bits": 4},
            {"qweight": ("I32", [256, 64]), "scales": ("F16", [2, 512])},
        ),
        (
            {"quant_method": "compressed-tensors", "config_groups": {"a": INT4}},
            {"weight_packed": ("I32", [512, 32]), "weight_scale": ("BF16", [512, 2])},
        ),
        (
            {"quant_algo": "NVFP4"},
            {"weight": ("U8", [512, 128]), "weight_scale": ("F8_E4M3", [512, 16])},
        ),
        (None, {"weight": ("U8", [512, 128]), "weight_scale": ("U8", [512, 8])}),
    ],
)
@pytest.mark.parametrize("engine", ["transformers", "vllm"])
def test_4_bit_weights_have_their_whole_size_and_are_not_reached(
    tmp_path, settings, tensors, engine
):
    save_layer(tmp_path, settings, **tensors)
    (step,) = experiments.estimate(tmp_path, gpu="H100", tokens=4, engine=engine).steps
    (layer,) = (each for each in step.layers if not each.instance)
    assert (layer.problem, layer.saved_us) == ("4x512x256 rc bfloat16 quantised", 0)
    assert "quantised by" in layer.reason and layer.assumed and 0 < step.reached < 1


def test_experts_in_mxfp4_blocks_have_their_whole_size(tmp_path):
    shapes = {"gate_up_proj": [8, 192, 8], "down_proj": [8, 256, 3]}
    tensors = {}
    for name, shape in shapes.items():
        module = f"model.layers.0.mlp.experts.{name}"
        tensors |= {f"{module}_blocks": [*shape, 16], f"{module}_scales": shape}
    save(tmp_path, tensors, dtypes=dict.fromkeys(tensors, "U8"))
    found = [(x.n, x.k, *x.routing[:2]) for x in layers_in(tmp_path).values()]
    assert found == [(192, 256, 8, 2), (256, 96, 8, 2)]


@pytest.mark.parametrize(
    ("scale", "is_reached"),
    [(("F32", [4, 2]), True), (("F32", [8, 4]), False), (("F8_E8M0", [4, 2]), False)],
)
def test_the_stored_scales_count_for_more_than_the_config(tmp_path, scale, is_reached):
    settings = BLOCK_FP8["quantization_config"]
    save_layer(tmp_path, settings, weight=("F8_E4M3", [512, 256]), weight_scale_inv=scale)
    (step,) = experiments.estimate(tmp_path, gpu="H100", tokens=4).steps
    assert {x.layer: bool(x.instance) for x in step.layers} == {"mix": is_reached, "lm_head": True}


def test_safetensors_with_no_config_are_read_in_their_own_dtype(tmp_path):
    save(tmp_path, {"a.0.weight": [24, 8]}, name="net.safetensors", dtypes={"a.0.weight": "F16"})
    (tmp_path / "config.json").unlink()
    for path in tmp_path, tmp_path / "net.safetensors":
        assert list(map(str, read_workload([path], tokens=[4]).counts)) == ["4x24x8 rc float16"]


def test_only_the_files_that_the_index_lists_are_read(tmp_path):
    save(tmp_path, {"layers.0.a.weight": [24, 8]}, name="part.safetensors")
    save(tmp_path, {"layers.0.b.weight": [24, 8]}, name="consolidated.safetensors")
    index = tmp_path / "model.safetensors.index.json"
    index.write_text('{"weight_map": {"layers.0.a.weight": "part.safetensors"}}')
    assert [name[-1] for name in layers_in(tmp_path)] == ["a"]
    index.write_text('{"weight_map": ')
    with pytest.raises(InputError, match=r"index\.json is damaged"):
        layers_in(tmp_path)


def test_a_known_config_answers_beside_files_that_are_not_downloaded(tmp_path):
    save(tmp_path, {}, DENSE)
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    model = read_model(model_at(tmp_path))
    assert model.calls == read_model(DENSE).calls
    assert "only the config is read" in model.notes[0] and "Git LFS" in model.notes[0]


def test_a_layer_that_tensor_parallelism_may_split_either_way_is_refused(tmp_path):
    save(tmp_path, TENSORS, UNSEEN | {"num_attention_heads": 4})
    with pytest.raises(InputError, match="splits 'mix' is not known"):
        layers_in(tmp_path, 2)
