import gzip
import json

import pytest

from gemmpick.core.errors import InputError
from gemmpick.experiments.api.inputs import problems_in
from gemmpick.kernels import operation_named
from gemmpick.workloads import read_workload
from gemmpick.workloads.model_config import read_model
from tests.workloads.configs import BLOCK_FP8, DENSE, MOE

QWEN_MOE = MOE | {"model_type": "qwen3_moe", "moe_intermediate_size": 64}
TEXT = json.dumps(DENSE, indent=2)
EIGHT_BITS = {"type": "float", "num_bits": 8}

pytestmark = pytest.mark.usefixtures("without_transformers")


def layers(values, tensor_parallel=1):
    return {
        each.layer.name: each.problem for each in read_model(values, tensor_parallel).products(5)
    }


def quantised(method, **settings):
    return DENSE | {"quantization_config": {"quant_method": method, **settings}}


def compressed(weights, activations, **settings):
    group = {
        "targets": ["Linear"],
        "weights": EIGHT_BITS | {"strategy": weights},
        "input_activations": activations and EIGHT_BITS | {"strategy": activations},
    }
    return quantised("compressed-tensors", config_groups={"group_0": group}, **settings)


@pytest.mark.parametrize(
    "saved", [TEXT, "\ufeff\n" + TEXT.replace("\n", "\r\n"), gzip.compress(TEXT.encode())]
)
def test_a_config_is_a_forward_pass_at_each_count_of_tokens(read, saved):
    calls = {(512, 512): 6, (128, 512): 6, (1536, 512): 6, (512, 1536): 3, (1001, 512): 1}
    assert {str(p): count for p, count in read(saved, tokens=[1, 7]).counts.items()} == {
        f"{m}x{n}x{k} rc float16": count for m in (1, 7) for (n, k), count in calls.items()
    }


def test_a_folder_stands_for_its_config(tmp_path):
    with pytest.raises(InputError, match=r"no config\.json"):
        read_workload([tmp_path])
    (tmp_path / "config.json").write_text(TEXT)
    assert {problem.m for problem in read_workload([tmp_path]).counts} == {1, 8, 64, 512, 4096}


def test_experts_and_block_scales_are_problems_of_their_operations(read):
    workload = read(json.dumps(MOE | BLOCK_FP8), tokens=[4])
    dense = [str(each) for each in workload.counts if each.operation == "dense"]
    assert dense == ["4x16x512 rc float16", "4x1001x512 rc float16"]
    blocks, notes = problems_in(workload, "block_scaled_mm")
    assert {(key.as_dict()["n"], key.as_dict()["m"]): n for key, n in blocks.items()} == {
        (512, 4): 6,
        (128, 4): 6,
    }
    assert notes[-1] == "left out: 2 problems for --operation experts"
    layer = {"tokens": 4, "top_k": 2, "experts": 16, "hidden": 512, "intermediate": 1536}
    layer |= {"dtype": "float8_e4m3fn", "out_dtype": "float16"}
    expected = (operation_named("experts").problem(**layer, gemm=x) for x in ("gate_up", "down"))
    assert problems_in(workload, "experts")[0] == dict.fromkeys(expected, 3)


def test_experts_in_a_form_with_no_kernels_are_skipped_and_counted(read):
    workload = read(json.dumps(MOE | {"torch_dtype": "float32"}), tokens=[4])
    assert {each.operation for each in workload.counts} == {"dense"}
    assert "skipped 6 calls of experts" in workload.notes[1]


def test_tensor_parallelism_splits_heads_features_and_vocabulary():
    assert {name: problem[1:3] for name, problem in layers(MOE, 4).items()} == {
        "self_attn.q_proj": (128, 512),
        "self_attn.k_proj": (64, 512),  # a copy of one of the two heads
        "self_attn.v_proj": (64, 512),
        "self_attn.o_proj": (512, 128),
        "mlp.gate": (16, 512),
        "mlp.experts.gate_up_proj": (768, 512),
        "mlp.experts.down_proj": (512, 384),
        "lm_head": (251, 512),
    }
    with pytest.raises(InputError, match="8 attention heads cannot be split over 3 GPUs"):
        layers(DENSE, 3)


@pytest.mark.parametrize(("name", "has_head"), [("GPT2LMHeadModel", True), ("SmolLM3Model", False)])
def test_the_class_says_whether_the_head_runs(name, has_head):
    assert ("lm_head" in layers(DENSE | {"architectures": [name]})) == has_head


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        (quantised("fp8", activation_scheme="static"), "tensor"),
        (quantised("fbgemm_fp8"), "row"),
        (quantised("modelopt", quant_algo="FP8"), "tensor"),
        (compressed("channel", "token"), "row"),
        (compressed("tensor", "tensor"), "tensor"),
    ],
)
def test_fp8_layers_have_their_scale_mode_and_the_head_stays(values, scale):
    found = layers(values)
    assert str(found["mlp.up_proj"]) == (
        f"5x1536x512 rc float8_e4m3fn scale={scale} out_dtype=float16"
    )
    assert found["lm_head"].dtype == "float16"


@pytest.mark.parametrize(
    ("name", "left_out"),
    [
        ("down_proj", 3),
        ("model.layers.1", 7),
        ("model.language_model.layers.0.mlp.up_proj", 1),
        ("re:.*self_attn", 12),
        ("model.layers.*.mlp.gate", 0),
        ("*mlp*", 9),
        (r"re:model\.layers\.(\d)+\.mlp.*", 9),
        ("re:(?!.*mlp)", 12),
        ("vision_tower.encoder.layers.0.self_attn.q_proj", 0),
    ],
)
def test_listed_layers_are_not_quantised(name, left_out):
    products = read_model(quantised("fp8", ignored_layers=[name])).products(5)
    assert sum(each.calls for each in products if each.problem.dtype == "float16") == 1 + left_out


@pytest.mark.parametrize(
    "values",
    [
        DENSE | {"model_type": "mamba"},
        {"model_type": "clip", "text_config": DENSE | {"model_type": "clip_text_model"}},
        {"architectures": ["LlamaForCausalLM"]},
        {"model_type": "qwen3"},
        DENSE | {"add_cross_attention": True},
        DENSE | {"torch_dtype": "int4"},
        DENSE | {"quantization_config": {"bits": 4}},
        {"_class_name": "FluxTransformer2DModel", "_diffusers_version": "0.30.0"},
        compressed("channel", "token", ignore=["re:(.*)*x"]),
        compressed("channel", "token", ignore=["re:(unclosed"]),
    ],
)
def test_what_is_not_known_points_to_record(read, values):
    with pytest.raises(InputError, match=r"input\.txt: .*gemmpick\.record"):
        read(json.dumps(values))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("// mine\n" + TEXT, "other text comes before the JSON"),
        (TEXT[:-20], "not valid JSON: .* line 9"),
        (json.dumps(DENSE | {"hidden_size": "512"}), "hidden_size is '512', but must be a whole"),
        (json.dumps(DENSE | {"hidden_size": 4}), "q_proj with no weights"),
        (json.dumps(DENSE | {"mlp_bias": "no"}), "true or false"),
        (json.dumps(DENSE | {"num_hidden_layers": 10**6}), "limit of 1,000 layers"),
        (json.dumps(QWEN_MOE | {"mlp_only_layers": [0] * 10**6}), "limit of 1,000 layers"),
        (json.dumps(quantised("fp8", ignore=["re:" + ".?" * 40 + "X"])), "limit of 2 s"),
        ('{"model_type": ' + "[" * 900 + "]" * 900 + "}", "limit of 100 levels"),
        ('{"model_type": ' + "[" * 40_000, "limit of 100 levels"),
        (json.dumps(MOE | {"num_experts_per_tok": 17}), "at most the number of experts"),
        ('{"do_sample": true}', "neither a config's model_type nor"),
    ],
    ids=lambda text: text[:30],
)
def test_a_damaged_config_gets_its_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_modelopts_file_beside_the_config_gives_the_quantisation(tmp_path):
    def dtypes(settings):
        (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": settings}))
        return {problem.n: problem.dtype for problem in read_workload([tmp_path]).counts}

    (tmp_path / "config.json").write_text(TEXT)
    assert dtypes({"quant_algo": "FP8"})[1536] == "float8_e4m3fn"
    assert dtypes({"quant_algo": None})[1536] == "float16"
    assert dtypes({"quant_algo": "NVFP4"}) == {1001: "float16"}
    with pytest.raises(InputError, match=r"hf_quant_config\.json: .*no quant_algo"):
        dtypes([])


@pytest.mark.parametrize("method", ["awq", "a method of the future"])
def test_layers_of_a_quantisation_with_no_kernels_are_skipped_and_counted(read, method):
    workload = read(json.dumps(quantised(method)), tokens=[4])
    assert [each.n for each in workload.counts] == [1001]
    assert "skipped 21 calls of quantised layers" in workload.notes[1]


def test_experts_that_transformers_keeps_are_grouped_products(read):
    workload = read(json.dumps(MOE | {"hidden_act": "relu2"}), tokens=[4])
    keys = (each.as_dict() for each in problems_in(workload, "grouped_mm")[0])
    assert [(x["rows"], x["groups"], x["n"], x["k"]) for x in keys] == [
        (8, 16, 3072, 512),
        (8, 16, 512, 1536),
    ]


def test_modelopt_needs_no_method_and_its_patterns_are_globs():
    settings = {"quant_algo": "FP8", "ignore": ["model.layers.1.*"]}
    values = DENSE | {"num_hidden_layers": 12, "quantization_config": settings}
    products = read_model(values).products(5)
    assert sum(each.calls for each in products if each.problem.dtype == "float16") == 1 + 7


def test_a_diffusers_pipelines_folder_points_to_record(tmp_path):
    (tmp_path / "model_index.json").write_text('{"_diffusers_version": "0.30.0"}')
    with pytest.raises(InputError, match=r"diffusers.*gemmpick\.record"):
        read_workload([tmp_path])


def test_a_log_that_starts_with_a_config_is_a_log(problems):
    assert problems(f"{TEXT}\nM:1 N:2 K:3") == ["1x2x3 rc bfloat16"]
