"""A model's layers as vLLM 0.26 runs them."""

from collections.abc import Sequence

from gemmpick.workloads.model_config.config import ModelConfig
from gemmpick.workloads.model_config.layers import Layers, Linear, Routing

MOST_GRAPH_TOKENS = 512  # by default, the largest step that runs as a CUDA graph
_VOCABULARY_MULTIPLE = 64
# Layers of one module that take the same input.
_FUSED = (
    ("qkv_proj", ("q_proj", "k_proj", "v_proj")),
    ("qkv_proj", ("q_proj", "k_proj", "k_proj")),  # where the keys are the values too
    ("qkv_proj", ("query", "key", "value")),
    ("qkv_proj", ("wq", "wk", "wv")),
    ("gate_up_proj", ("gate_proj", "up_proj")),
    ("gate_up_proj", ("w1", "w3")),
    ("fused_qkv_a_proj", ("q_a_proj", "kv_a_proj_with_mqa")),
    ("in_proj_qkvz", ("in_proj_qkv", "in_proj_z")),
    ("in_proj_ba", ("in_proj_b", "in_proj_a")),
)
_INDEXER = "wk", "weights_proj"
_SMALL_FUSED_A = 2112, 7168  # n and k


def whole_layers(layers: Sequence[Linear], config: ModelConfig) -> Layers:
    """Before they are split between GPUs."""
    keeps_e8m0 = any("DeepseekV4" in name for name in config.items("architectures", str))
    for layer in layers:
        layer = layer._replace(layout="rc")
        if layer.is_head:
            layer = layer._replace(n=_round_up(layer.n, _VOCABULARY_MULTIPLE))
        if layer.batch > 1 and layer.module.endswith("experts"):  # transformers runs every expert
            routing = Routing(
                layer.batch, config.experts_per_token(layer.batch), "unknown", is_guessed=True
            )
            layer = layer._replace(batch=1, routing=routing)
        form = layer.form
        if form and form[:2] == ("fp8", "tensor") and form.activation_scheme == "dynamic":
            layer = layer._replace(form=form._replace(scale="mixed"))  # a scale for each token
        if form and form.scale_format == "ue8m0" and not keeps_e8m0:  # powers of two, in float32
            layer = layer._replace(form=form._replace(scale_format="float"))
        yield layer


def fused(layers: Sequence[Linear]) -> Layers:
    modules: dict[str, list[Linear]] = {}
    for layer in layers:
        modules.setdefault(layer.module, []).append(layer)
    for module, held in modules.items():
        if module.endswith("indexer"):  # vLLM keeps these two in 16 bits
            held = [x._replace(form=None) if x.last_name in _INDEXER else x for x in held]
        for name, parts in (*_FUSED, ("wk_weights_proj", _INDEXER)):
            found = [layer for part in parts for layer in held if layer.last_name == part]
            is_whole = [layer.last_name for layer in found] == list(parts)
            if is_whole and len({(layer.k, layer.form) for layer in found}) == 1:
                n, bias = sum(x.n for x in found), any(x.bias for x in found)
                joined = found[0]._replace(name=f"{module}.{name}", n=n, bias=bias)
                held = [joined, *(layer for layer in held if layer not in found)]
        yield from held


def has_own_kernel(layer: Linear) -> bool:
    """Whether vLLM may run a 16-bit layer without `F.linear`."""
    if layer.is_router:
        return layer.float32 or layer.last_name == "proj"
    is_fused_a = layer.last_name == "fused_qkv_a_proj" and not layer.form
    return is_fused_a and (layer.n, layer.k) == _SMALL_FUSED_A


def only_reads_prompts(layer: Linear) -> bool:
    """When decoding, latent attention folds this matrix into the attention itself."""
    return layer.last_name == "kv_b_proj"


def padded_tokens(tokens: int) -> int:
    """The size of the CUDA graph that runs the step."""
    if tokens <= 2 or tokens > MOST_GRAPH_TOKENS:
        return tokens
    return _round_up(tokens, 4 if tokens <= 4 else 8 if tokens <= 256 else 16)


def usual_requests(tokens: int) -> int:
    """A step that fits a graph is taken to decode, and a longer one to read one prompt."""
    return tokens if tokens <= MOST_GRAPH_TOKENS else 1


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
