"""A config's products against those that the transformers model runs, on the meta device."""

import json
from collections import Counter

import pytest

from gemmpick.core.errors import InputError
from gemmpick.workloads.model_config import read_model
from gemmpick.workloads.model_config.architectures import ARCHITECTURES
from gemmpick.workloads.model_config.config import ModelConfig
from gemmpick.workloads.model_config.source import model_at

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

pytestmark = pytest.mark.usefixtures("without_transformers")  # so that only the table answers
TOKENS = 10
# All sizes differ, so that one taken for another shows.
SIZES = {
    "hidden_size": 96, "intermediate_size": 176, "num_hidden_layers": 4, "vocab_size": 211,
    "num_attention_heads": 6, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2,
}  # fmt: skip
DECODER = SIZES | {"num_key_value_heads": 2, "head_dim": 24}
NO_HEAD_DIM = SIZES | {"num_key_value_heads": 2}
EXPERTS = {"num_experts_per_tok": 3, "moe_intermediate_size": 40}
QWEN_MOE = DECODER | EXPERTS | {"num_experts": 8, "shared_expert_intermediate_size": 56}
SOME_DENSE = {"mlp_only_layers": [3], "decoder_sparse_step": 2}
DEEPSEEK = EXPERTS | {
    "n_routed_experts": 8, "n_shared_experts": 2, "first_k_dense_replace": 1, "n_group": 2,
    "topk_group": 1,
}  # fmt: skip
LATENT = SIZES | DEEPSEEK | {
    "num_key_value_heads": 6, "q_lora_rank": 88, "kv_lora_rank": 32, "qk_nope_head_dim": 20,
    "qk_rope_head_dim": 8, "v_head_dim": 12,
}  # fmt: skip
DELTA = {
    "linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 16,
    "linear_value_head_dim": 28,
}  # fmt: skip
BIASES = {"attention_bias": True, "mlp_bias": True}
SETTINGS = {
    "cohere2": NO_HEAD_DIM,
    "deepseek_v2": LATENT | {"q_lora_rank": None},
    "deepseek_v3": LATENT,
    "distilbert": {"dim": 96, "hidden_dim": 176, "n_layers": 4, "n_heads": 6, "vocab_size": 211},
    "glm4_moe": DECODER | DEEPSEEK,
    "gpt2": {"n_embd": 96, "n_layer": 4, "n_head": 6, "vocab_size": 211},
    "gpt_oss": DECODER | {"num_local_experts": 8, "num_experts_per_tok": 3},
    "mixtral": DECODER | {"num_local_experts": 8, "num_experts_per_tok": 3},
    "olmoe": NO_HEAD_DIM | {"num_experts": 8, "num_experts_per_tok": 3},
    "qwen2_moe": QWEN_MOE | SOME_DENSE,
    "qwen3_5_moe_text": QWEN_MOE | DELTA,
    "qwen3_5_text": DECODER | DELTA,
    "qwen3_moe": QWEN_MOE | SOME_DENSE,
    "qwen3_next": QWEN_MOE | DELTA | SOME_DENSE,
    "qwen3_vl_moe_text": QWEN_MOE,
    "vit": SIZES | {"image_size": 12, "patch_size": 4},
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "modernbert", "gpt_neox"), SIZES),
    **dict.fromkeys(
        ("qwen2_vl_text", "qwen2_5_vl_text"),
        NO_HEAD_DIM | {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3]}},
    ),
}
ALIASES = ("kimi_k2", "qwen2_vl", "qwen2_5_vl")
MODEL_TYPES = [name for name in ARCHITECTURES if name not in ALIASES]


class Products(TorchDispatchMode):
    """Counts the products with a weight. `bmm` is attention's and the rotary embedding's."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name = op.overloadpacket.__name__
        if name in ("mm", "addmm"):
            a, b = args[-2:]
            layout = "rc" if b.stride(0) == 1 else "rr"
            dtype = str(a.dtype).removeprefix("torch.")
            self.counts[len(a), b.shape[1], len(b), layout, dtype, name == "addmm"] += 1
        elif name == "_grouped_mm":
            a, b = args[:2]
            self.counts[len(a), b.shape[2], b.shape[1], len(b)] += 1
        return op(*args, **kwargs or {})


def configured(model_type, settings):
    if model_type not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this version of transformers has no {model_type}")
    return transformers.AutoConfig.for_model(model_type, **json.loads(json.dumps(settings)))


def built(config, auto=None):
    if auto is None:
        is_encoder = ARCHITECTURES[config.model_type].is_encoder
        auto = (
            transformers.AutoModelForMaskedLM if is_encoder else transformers.AutoModelForCausalLM
        )
        auto = auto if type(config) in auto._model_mapping else transformers.AutoModel
    options = {"add_pooling_layer": False} if config.model_type == "vit" else {}
    with torch.device("meta"):
        model = auto.from_config(config, dtype=torch.bfloat16, **options).eval()
    config.architectures = [type(model).__name__]
    return model


def ran(model):
    if model.config.model_type == "vit":
        inputs = torch.empty(1, 3, 12, 12, dtype=torch.bfloat16, device="meta")
    else:
        inputs = torch.zeros(2, TOKENS // 2, dtype=torch.long, device="meta")
    with torch.no_grad(), Products() as products:
        model(inputs)
    return products.counts


def listed(values):
    counts = Counter()
    for each in read_model(values).products(TOKENS):
        m, n, k, _, layout, dtype, bias = each.problem[:7]
        if routing := each.layer.routing:
            counts[m * routing.experts_per_token, n, k, routing.experts] += each.calls
        else:
            counts[m, n, k, layout, dtype, bias] += each.calls
    return counts


@pytest.mark.parametrize("biases", [{}, BIASES], ids=["default", "biases"])
@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_the_products_are_those_that_the_model_runs(model_type, biases):
    config = configured(model_type, SETTINGS.get(model_type, DECODER) | biases)
    model = built(config)
    values = json.loads(config.to_json_string())
    assert listed(values) == ran(model)
    # A quantised checkpoint leaves layers out by these names.
    modules = " ".join(name for name, _ in model.named_parameters())
    for layer in ARCHITECTURES[model_type].body(ModelConfig(values)):
        assert layer.name.removeprefix("model.") in modules


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_a_missing_setting_is_refused_or_takes_transformers_default(model_type):
    # transformers wants any default count of heads to divide the hidden size.
    settings = SETTINGS.get(model_type, DECODER) | {"hidden_size": 96, "num_attention_heads": 8}
    settings = SETTINGS[model_type] if model_type in ("gpt2", "distilbert") else settings
    for missing in settings.keys() - {"pad_token_id", "bos_token_id", "eos_token_id"}:
        values = {name: value for name, value in settings.items() if name != missing}
        try:
            ours = listed(values | {"model_type": model_type})
        except InputError as error:
            assert "gemmpick.record" in str(error)
            continue
        assert ours == listed(configured(model_type, values).to_dict()), missing


@pytest.mark.parametrize(
    ("wrapper", "model_type"),
    [("gemma3", "gemma3_text"), ("llava", "llama"), ("mistral3", "mistral")],
)
def test_a_nested_text_config_gives_the_language_model(wrapper, model_type):
    config = configured(wrapper, {"text_config": DECODER | {"model_type": model_type}})
    config.vision_config.num_hidden_layers = 1
    model = built(config, transformers.AutoModelForImageTextToText)
    assert listed(json.loads(config.to_json_string())) == ran(model)


SAVED = "bert", "deepseek_v3", "gpt2", "gpt_neox", "gpt_oss", "mixtral", "phi3", "qwen3_next"


@pytest.mark.parametrize("model_type", SAVED)
def test_a_saved_checkpoint_gives_the_products_that_the_model_runs(model_type, tmp_path):
    model = built(configured(model_type, SETTINGS.get(model_type, DECODER)))
    counts = ran(model)
    model.to_empty(device="cpu").tie_weights()
    model.save_pretrained(tmp_path)
    assert listed(model_at(tmp_path)) == counts
    assert not any("only the config" in note for note in read_model(model_at(tmp_path)).notes)
