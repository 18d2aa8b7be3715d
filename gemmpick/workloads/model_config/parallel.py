"""One GPU's part of each layer under tensor parallelism. A layer's name says how it is split."""

import re
from collections.abc import Sequence

from gemmpick.core.errors import InputError
from gemmpick.workloads.model_config.config import ModelConfig, UnknownModelError
from gemmpick.workloads.model_config.layers import Layers, Linear
from gemmpick.workloads.text import quoted

_WHOLE = re.compile(
    r"(^|\.)(indexer|compressor|\w+_hc)\."
    r"|(^|\.)(q_a_proj|kv_proj|kv_a_proj_with_mqa|fc\d_latent_proj)$"
)
_KEY_OR_VALUE = re.compile(r"[kv]_(proj|lin)|w[kv]|key|value")
_BY_OUTPUT = re.compile(
    r"(^|\.)((q|q_b|kv_b|g|gate|up|gate_up)_proj|in_proj\w*|q_lin|wq|query|query_key_value|c_attn"
    r"|Wqkv|fc1|c_fc|lin1|w[13]|Wi|dense_h_to_4h|intermediate\.dense)$"
)
_BY_INPUT = re.compile(
    r"(^|\.)((o|o_b|out|down|c)_proj|out_lin|[Ww]o|fc2|lin2|w2|dense_4h_to_h"
    r"|(attention|self_attn|output)\.dense)$"
)
_HEADS = "num_attention_heads", "n_head", "n_heads"


def split(layers: Sequence[Linear], config: ModelConfig, gpus: int) -> Layers:
    if gpus == 1:
        yield from layers
        return
    heads = config.size(*_HEADS)
    _part(heads, gpus, "attention heads")
    by_name = {layer.name: layer for layer in layers}
    for layer in layers:
        if layer.is_head:
            yield layer._replace(n=-(-layer.n // gpus))
        elif layer.is_router or not layer.is_in_block or _WHOLE.search(layer.name):
            yield layer
        elif _KEY_OR_VALUE.fullmatch(layer.last_name):
            own = _key_value_heads(layer, by_name, config)
            yield layer._replace(n=layer.n // own * _heads_on_a_gpu(own, gpus))
        elif layer.last_name == "qkv_proj":
            own = config.size("num_key_value_heads", default=heads)
            width = layer.n // (heads + 2 * own)
            yield layer._replace(n=width * (heads // gpus + 2 * _heads_on_a_gpu(own, gpus)))
        elif layer.last_name == "o_a_proj":  # a matrix for each group of heads
            yield layer._replace(batch=_part(layer.batch, gpus, "groups of heads"))
        elif _BY_OUTPUT.search(layer.name):
            yield layer._replace(n=_part(layer.n, gpus, f"outputs of {layer.short_name}"))
        elif _BY_INPUT.search(layer.name):
            yield layer._replace(k=_part(layer.k, gpus, f"inputs of {layer.short_name}"))
        else:
            raise UnknownModelError(
                f"how tensor parallelism splits {quoted(layer.short_name)} is not known"
            )


def _key_value_heads(layer: Linear, by_name: dict[str, Linear], config: ModelConfig) -> int:
    """Some models have another number in some layers, so the sizes come before the config."""
    heads = config.size(*_HEADS)
    value = by_name.get(f"{layer.module}.v_proj", layer)
    output = by_name.get(f"{layer.module}.o_proj")
    if output and output.k % heads == 0 and value.n % (output.k // heads) == 0:
        return value.n // (output.k // heads)
    return config.size("num_key_value_heads", "num_attention_groups", default=heads)


def _heads_on_a_gpu(key_value_heads: int, gpus: int) -> int:
    """With more GPUs than key-value heads, each GPU holds a copy of one."""
    return 1 if gpus % key_value_heads == 0 else _part(key_value_heads, gpus, "key-value heads")


def _part(size: int, gpus: int, what: str) -> int:
    if size % gpus:
        raise InputError(f"{size:,} {what} cannot be split over {gpus} GPUs")
    return size // gpus
