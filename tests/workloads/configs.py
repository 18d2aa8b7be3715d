"""Small configs and checkpoints of our own making."""

import json

DENSE = {
    "model_type": "llama", "torch_dtype": "float16", "hidden_size": 512, "intermediate_size": 1536,
    "num_hidden_layers": 3, "num_attention_heads": 8, "num_key_value_heads": 2, "vocab_size": 1001,
}  # fmt: skip
MOE = DENSE | {"model_type": "mixtral", "num_local_experts": 16, "num_experts_per_tok": 2}
BLOCK_FP8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
UNSEEN = {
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


def save(folder, tensors, config=UNSEEN, name="model.safetensors", dtypes=None):
    """Only the header, so a reader that needs the data fails."""
    entries = {
        key: {"dtype": (dtypes or {}).get(key, "BF16"), "shape": shape, "data_offsets": [0, 0]}
        for key, shape in tensors.items()
    }
    header = json.dumps({"__metadata__": {"format": "pt"}, **entries}).encode()
    (folder / name).write_bytes(len(header).to_bytes(8, "little") + header)
    (folder / "config.json").write_text(json.dumps(config))
