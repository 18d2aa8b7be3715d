"""The models that are served: each one's `config.json`, and the engine that it needs."""

from typing import Any

Config = dict[str, Any]

BATCHES, PREFILL = (1, 8, 64, 256), 2048
CACHED_TOKENS = 36864


def fp8(scheme: str, **more: Any) -> Config:
    routers = [f"model.layers.{layer}.mlp.gate" for layer in range(48)]
    kept = {"modules_to_not_convert": ["lm_head", *routers]}
    return {"quant_method": "fp8", "activation_scheme": scheme, **kept, **more}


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


def cache_bytes(config: Config) -> int:
    heads = config["num_hidden_layers"] * config["num_key_value_heads"]
    return CACHED_TOKENS * heads * config["head_dim"] * 4  # a key and a value, of 2 bytes each


def engine_arguments(config: Config, has_all_graphs: bool = False) -> Config:
    """A server captures a CUDA graph for 51 batch sizes. Timing a step needs only its own."""
    graphs = {} if has_all_graphs else {"cudagraph_capture_sizes": list(BATCHES)}
    return {
        "compilation_config": graphs,
        "kv_cache_memory_bytes": cache_bytes(config),
        "max_model_len": PREFILL + 16,
        "max_num_batched_tokens": PREFILL,
        "max_num_seqs": max(BATCHES),
    }


def gib_of(config: Config) -> float:
    """About the most memory that the model's engine takes."""
    hidden, width = config["hidden_size"], config["intermediate_size"]
    if experts := config.get("num_experts") or config.get("num_local_experts"):
        width = experts * config.get("moe_intermediate_size", width)
    heads = config["num_attention_heads"] + config["num_key_value_heads"]
    layer = hidden * (2 * heads * config["head_dim"] + 3 * width)
    weights = layer * config["num_hidden_layers"] * (1 if "quantization_config" in config else 2)
    # The embedding, the head, and a copy of the embedding on which Inductor times its kernels.
    tables = 3 * config["vocab_size"] * hidden * 2
    return (weights + tables + cache_bytes(config)) / 2**30 + 2.25
