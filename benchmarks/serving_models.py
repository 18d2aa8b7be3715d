"""The `config.json` of each model that is served. The weights are random."""

from typing import Any

Config = dict[str, Any]


def fp8(scheme: str, **more: Any) -> Config:
    routers = [f"model.layers.{layer}.mlp.gate" for layer in range(48)]
    kept = ["lm_head", *routers]
    return {"quant_method": "fp8", "activation_scheme": scheme, "ignored_layers": kept, **more}


def compressed(weights: Config, activations: Config) -> Config:
    number = {"num_bits": 8, "type": "float", "symmetric": True}
    group = {
        "targets": ["Linear"],
        "weights": {**number, "dynamic": False, **weights},
        "input_activations": {**number, "dynamic": True, **activations},
    }
    return {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "ignore": ["lm_head", r"re:.*\.gate$"],
        "config_groups": {"group_0": group},
    }


QUANTISATIONS = {
    "tensor": fp8("static"),
    "dynamic": fp8("dynamic"),
    "block": fp8("dynamic", weight_block_size=[128, 128]),
    "channel": compressed({"strategy": "channel"}, {"strategy": "token"}),
    "compressed-tensor": compressed(
        {"strategy": "tensor"}, {"strategy": "tensor", "dynamic": False}
    ),
    "compressed-block": compressed(
        {"strategy": "block", "block_structure": [128, 128]},
        {"strategy": "group", "group_size": 128},
    ),
}


def quantised(config: Config, form: str | None) -> Config:
    return config | {"quantization_config": QUANTISATIONS[form]} if form else config


QWEN: Config = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "dtype": "bfloat16",
    "vocab_size": 151936,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "hidden_act": "silu",
    "num_hidden_layers": 12,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 8192,
    "rope_theta": 1e6,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
}
LLAMA = QWEN | {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": 128256,
    "intermediate_size": 14336,
}
QWEN_MOE = QWEN | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_hidden_layers": 8,
    "num_key_value_heads": 4,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "decoder_sparse_step": 1,
    "norm_topk_prob": True,
}

# These have their real widths, and 12 layers or, with experts, 8.
MODELS = {
    "qwen3-8b": QWEN,
    "qwen3-8b-fp8": quantised(QWEN, "block"),
    "llama-8b-fp8": quantised(LLAMA, "channel"),
    "qwen3-30b-a3b": QWEN_MOE,
    "qwen3-30b-a3b-fp8": quantised(QWEN_MOE, "block"),
}
FULL_DEPTH = MODELS["qwen3-30b-a3b-fp8"] | {"num_hidden_layers": 48}
