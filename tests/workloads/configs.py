"""Small configs of our own making."""

DENSE = {
    "model_type": "llama", "torch_dtype": "float16", "hidden_size": 512, "intermediate_size": 1536,
    "num_hidden_layers": 3, "num_attention_heads": 8, "num_key_value_heads": 2, "vocab_size": 1001,
}  # fmt: skip
MOE = DENSE | {"model_type": "mixtral", "num_local_experts": 16, "num_experts_per_tok": 2}
BLOCK_FP8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
