"""The linear layers of the `model_type`s whose config is read without transformers."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from gemmpick.core.activations import CLAMPED_SWIGLU
from gemmpick.workloads.model_config import attention, feed_forward
from gemmpick.workloads.model_config.config import ModelConfig
from gemmpick.workloads.model_config.layers import Layers, Linear, in_module, vocabulary_head

Sublayer = Callable[[ModelConfig, int], Layers]  # given the layer's index


class Architecture(NamedTuple):
    body: Callable[[ModelConfig], Layers]
    head: Callable[[ModelConfig], Layers] | None  # that predicts tokens
    defaults: Mapping[str, Any]  # transformers' values for the settings that configs leave out
    is_encoder: bool = False


def _decoder(
    attend: Sublayer = attention.grouped_query, feed: Sublayer = feed_forward.dense, **defaults: Any
) -> Architecture:
    def body(config: ModelConfig) -> Layers:
        for index in range(config.layer_count()):
            yield from in_module(f"model.layers.{index}", attend(config, index))
            yield from in_module(f"model.layers.{index}.mlp", feed(config, index))

    return Architecture(body, _lm_head, defaults)


def _lm_head(config: ModelConfig) -> Layers:
    yield vocabulary_head(config, "lm_head", config.size("hidden_size", "n_embd"))


def _plain_block(names: str, hidden: int, heads: int, inner: int, qkv_bias: bool = True) -> Layers:
    """Multi-head attention and a two-layer MLP. `names` has one name for q, k and v if fused."""
    *inputs, output, up, down = names.split()
    width = heads * (hidden // heads)
    for name in inputs:
        yield Linear(name, 3 * width // len(inputs), hidden, qkv_bias)
    yield Linear(output, hidden, width, True)
    yield Linear(up, inner, hidden, True)
    yield Linear(down, hidden, inner, True)


def _sizes(config: ModelConfig) -> tuple[int, int, int]:
    names = "hidden_size", "num_attention_heads", "intermediate_size"
    hidden, heads, inner = map(config.size, names)
    return hidden, heads, inner


def _gpt2(config: ModelConfig) -> Layers:
    hidden, heads = config.size("n_embd"), config.size("n_head")
    inner = config.size("n_inner", default=4 * hidden)
    names = "attn.c_attn attn.c_proj mlp.c_fc mlp.c_proj"
    layers = list(_plain_block(names, hidden, heads, inner))
    for index in range(config.layer_count("n_layer")):
        block = in_module(f"transformer.h.{index}", layers)
        # Conv1D stores its weight transposed, and quantisers skip it.
        yield from (layer._replace(layout="rr", quantisable=False) for layer in block)


def _gpt_neox(config: ModelConfig) -> Layers:
    names = "attention.query_key_value attention.dense mlp.dense_h_to_4h mlp.dense_4h_to_h"
    bias = config.flag("attention_bias", True)
    qkv, output, *rest = _plain_block(names, *_sizes(config), bias)
    for index in range(config.layer_count()):
        yield from in_module(f"gpt_neox.layers.{index}", [qkv, output._replace(bias=bias), *rest])


def _bert(config: ModelConfig) -> Layers:
    names = (
        "attention.self.query attention.self.key attention.self.value attention.output.dense "
        "intermediate.dense output.dense"
    )
    for index in range(config.layer_count()):
        yield from in_module(f"encoder.layer.{index}", _plain_block(names, *_sizes(config)))


def _distilbert(config: ModelConfig) -> Layers:
    names = "attention.q_lin attention.k_lin attention.v_lin attention.out_lin ffn.lin1 ffn.lin2"
    hidden, heads, inner = map(config.size, ("dim", "n_heads", "hidden_dim"))
    for index in range(config.layer_count("n_layers")):
        block = _plain_block(names, hidden, heads, inner)
        yield from in_module(f"transformer.layer.{index}", block)


def _masked_lm_head(config: ModelConfig, *, transform: str, decoder: str) -> Layers:
    hidden = config.size("hidden_size", "dim")
    yield Linear(transform, hidden, hidden, True, quantisable=False)
    yield vocabulary_head(config, decoder, hidden, True)


def _modernbert(config: ModelConfig) -> Layers:
    hidden, heads, inner = _sizes(config)
    qkv, output, up, down = _plain_block("attn.Wqkv attn.Wo mlp.Wi mlp.Wo", hidden, heads, inner)
    block = [
        *(each._replace(bias=config.flag("attention_bias")) for each in (qkv, output)),
        *(each._replace(bias=config.flag("mlp_bias")) for each in (up._replace(n=2 * up.n), down)),
    ]
    for index in range(config.layer_count()):
        yield from in_module(f"model.layers.{index}", block)


def _modernbert_head(config: ModelConfig) -> Layers:
    transform, decoder = _masked_lm_head(config, transform="head.dense", decoder="decoder")
    yield transform._replace(bias=config.flag("classifier_bias"))
    yield decoder._replace(bias=config.flag("decoder_bias", True))


def _vit(config: ModelConfig) -> Layers:
    names = "attention.q_proj attention.k_proj attention.v_proj attention.o_proj mlp.fc1 mlp.fc2"
    for index in range(config.layer_count()):
        block = _plain_block(names, *_sizes(config), config.flag("qkv_bias", True))
        yield from in_module(f"layers.{index}", block)


def _default_sizes(hidden: int, inner: int, layers: int, heads: int, words: int) -> dict[str, Any]:
    """For the language models inside multimodal ones, whose configs omit default sizes too."""
    return {
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "vocab_size": words,
    }


def _masked_lm(body: Callable[[ModelConfig], Layers], transform: str, decoder: str) -> Architecture:
    head = partial(_masked_lm_head, transform=transform, decoder=decoder)
    return Architecture(body, head, {}, is_encoder=True)


_UNBIASED = partial(attention.grouped_query, qkv_bias=False, out_bias=False)
_QKV_BIASED = partial(attention.grouped_query, qkv_bias=True, out_bias=False)
_OUTPUT_UNBIASED = partial(attention.grouped_query, out_bias=False)
_MLP_BIAS = partial(feed_forward.dense, bias="mlp_bias")
_FUSED_MLP = partial(feed_forward.dense, fused=True)
_SHARED_EXPERT = partial(feed_forward.qwen_experts, shared=True)

_QWEN2_VL = _decoder(_QKV_BIASED, num_key_value_heads=8)
_QWEN3 = _decoder(num_key_value_heads=32, head_dim=128)
_DEEPSEEK_V3 = _decoder(attention.latent, feed_forward.deepseek_experts, q_lora_rank=1536)
_ROBERTA = _masked_lm(_bert, "lm_head.dense", "lm_head.decoder")

ARCHITECTURES = {
    # Dense decoders
    "cohere": _decoder(),
    "cohere2": _decoder(),
    "gemma": _decoder(num_key_value_heads=16, head_dim=256),
    "gemma2": _decoder(
        num_key_value_heads=4, head_dim=256, **_default_sizes(2304, 9216, 26, 8, 256000)
    ),
    "gemma3_text": _decoder(
        num_key_value_heads=4, head_dim=256, **_default_sizes(2304, 9216, 26, 8, 262208)
    ),
    "glm4": _decoder(
        _OUTPUT_UNBIASED, _FUSED_MLP, num_key_value_heads=2, head_dim=128, attention_bias=True
    ),
    "gpt2": Architecture(_gpt2, _lm_head, {}),
    "gpt_neox": Architecture(_gpt_neox, _lm_head, {}),
    "granite": _decoder(feed=_MLP_BIAS),
    "llama": _decoder(feed=_MLP_BIAS, **_default_sizes(4096, 11008, 32, 32, 32000)),
    "ministral": _decoder(_UNBIASED, num_key_value_heads=8),
    "ministral3": _decoder(_UNBIASED, num_key_value_heads=8, head_dim=128),
    "mistral": _decoder(
        _UNBIASED, num_key_value_heads=8, **_default_sizes(4096, 14336, 32, 32, 32000)
    ),
    "olmo2": _decoder(),
    "olmo3": _decoder(),
    "phi3": _decoder(partial(_UNBIASED, fused=True), _FUSED_MLP),
    "qwen2": _decoder(
        _QKV_BIASED, num_key_value_heads=32, **_default_sizes(4096, 22016, 32, 32, 151936)
    ),
    **dict.fromkeys(("qwen2_vl", "qwen2_vl_text", "qwen2_5_vl", "qwen2_5_vl_text"), _QWEN2_VL),
    "qwen3": _QWEN3,
    "qwen3_5_text": _decoder(attention.hybrid, num_key_value_heads=4, head_dim=256),
    "qwen3_vl_text": _QWEN3,
    "smollm3": _decoder(feed=_MLP_BIAS, num_key_value_heads=4),
    # Mixtures of experts
    "deepseek_v2": _decoder(
        attention.latent, partial(feed_forward.deepseek_experts, bias="mlp_bias"), q_lora_rank=1536
    ),
    "deepseek_v3": _DEEPSEEK_V3,
    "glm4_moe": _decoder(_OUTPUT_UNBIASED, feed_forward.deepseek_experts, num_key_value_heads=8),
    "gpt_oss": _decoder(
        feed=partial(
            feed_forward.routed,
            router="router",
            bias=True,
            layout="rr",
            activation=CLAMPED_SWIGLU,
        ),
        num_key_value_heads=8,
        head_dim=64,
        attention_bias=True,
    ),
    "kimi_k2": _DEEPSEEK_V3,  # its configs name DeepseekV3ForCausalLM
    "mixtral": _decoder(_UNBIASED, feed_forward.routed, num_key_value_heads=8),
    "olmoe": _decoder(feed=feed_forward.routed),
    "qwen2_moe": _decoder(
        partial(_OUTPUT_UNBIASED, qkv_bias="qkv_bias"),
        _SHARED_EXPERT,
        num_key_value_heads=16,
        qkv_bias=True,
    ),
    "qwen3_5_moe_text": _decoder(
        attention.hybrid, _SHARED_EXPERT, num_key_value_heads=2, head_dim=256
    ),
    "qwen3_moe": _decoder(feed=feed_forward.qwen_experts, num_key_value_heads=4),
    "qwen3_next": _decoder(
        partial(attention.hybrid, fused=True), _SHARED_EXPERT, num_key_value_heads=2, head_dim=256
    ),
    "qwen3_vl_moe_text": _decoder(feed=feed_forward.qwen_experts, num_key_value_heads=16),
    # Encoders
    "bert": _masked_lm(_bert, "cls.predictions.transform.dense", "cls.predictions.decoder"),
    "distilbert": _masked_lm(_distilbert, "vocab_transform", "vocab_projector"),
    "modernbert": Architecture(_modernbert, _modernbert_head, {}, is_encoder=True),
    "roberta": _ROBERTA,
    "vit": Architecture(_vit, None, {}, is_encoder=True),
    "xlm-roberta": _ROBERTA,
}
