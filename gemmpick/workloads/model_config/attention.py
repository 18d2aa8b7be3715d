"""The projections of a decoder's attention. The attention itself is no GEMM."""

from gemmpick.workloads.model_config.config import ModelConfig, UnknownModelError
from gemmpick.workloads.model_config.layers import Layers, Linear, in_module


def grouped_query(
    config: ModelConfig,
    index: int,
    *,
    qkv_bias: str | bool = "attention_bias",
    out_bias: str | bool = "attention_bias",
    fused: bool = False,
    gated: bool = False,
) -> Layers:
    hidden, heads = config.size("hidden_size"), config.size("num_attention_heads")
    width = config.size("head_dim", default=hidden // heads)
    kv_heads = config.size("num_key_value_heads", default=heads)
    query, key = heads * width, kv_heads * width
    sizes = {"q_proj": query * (2 if gated else 1), "k_proj": key, "v_proj": key}
    if fused:
        sizes = {"qkv_proj": sum(sizes.values())}
    for name, n in sizes.items():
        yield Linear(f"self_attn.{name}", n, hidden, config.flag(qkv_bias))
    yield Linear("self_attn.o_proj", hidden, query, config.flag(out_bias))


def latent(config: ModelConfig, index: int) -> Layers:
    hidden, bias = config.size("hidden_size"), config.flag("attention_bias")
    heads = config.size("num_attention_heads")
    plain, rotary = config.size("qk_nope_head_dim"), config.size("qk_rope_head_dim")
    value, kv_rank = config.size("v_head_dim"), config.size("kv_lora_rank")
    if query_rank := config.size("q_lora_rank", default=0):
        yield Linear("self_attn.q_a_proj", query_rank, hidden, bias)
        yield Linear("self_attn.q_b_proj", heads * (plain + rotary), query_rank)
    else:
        yield Linear("self_attn.q_proj", heads * (plain + rotary), hidden)
    yield Linear("self_attn.kv_a_proj_with_mqa", kv_rank + rotary, hidden, bias)
    yield Linear("self_attn.kv_b_proj", heads * (plain + value), kv_rank)
    yield Linear("self_attn.o_proj", hidden, heads * value, bias)


def hybrid(config: ModelConfig, index: int, *, fused: bool = False) -> Layers:
    """Gated attention in some layers, and a gated delta network in the rest."""
    if kinds := config.layer_items("layer_types", str):
        if len(kinds) <= index or kinds[index] not in ("full_attention", "linear_attention"):
            raise UnknownModelError(f"layer_types names no known attention for layer {index}")
        is_full = kinds[index] == "full_attention"
    else:
        is_full = (index + 1) % config.size("full_attention_interval", default=4) == 0
    if is_full:
        return grouped_query(config, index, gated=True)
    return in_module("linear_attn", _delta_network(config, fused))


def _delta_network(config: ModelConfig, fused: bool) -> Layers:
    hidden = config.size("hidden_size")
    value_heads = config.size("linear_num_value_heads")
    key = config.size("linear_num_key_heads") * config.size("linear_key_head_dim")
    value = value_heads * config.size("linear_value_head_dim")
    sizes = {"qkv": 2 * key + value, "z": value, "b": value_heads, "a": value_heads}
    if fused:
        sizes = {"qkvz": 2 * key + 2 * value, "ba": 2 * value_heads}
    for name, n in sizes.items():
        yield Linear(f"in_proj_{name}", n, hidden)
    yield Linear("out_proj", hidden, value)
