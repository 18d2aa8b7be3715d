"""A decoder layer's MLP, or its mixture of experts."""

from gemmpick.workloads.model_config.config import ModelConfig
from gemmpick.workloads.model_config.layers import Layers, Linear, Routing, gated_mlp, in_module

_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")


def dense(
    config: ModelConfig, index: int, *, bias: str | bool = False, fused: bool = False
) -> Layers:
    return gated_mlp(config, config.size("intermediate_size"), config.flag(bias), fused)


def routed(
    config: ModelConfig,
    index: int,
    *,
    size: str = "intermediate_size",
    router: str = "gate",
    bias: bool = False,
    float32_router: bool = False,
    layout: str = "rc",
    activation: str | None = None,
) -> Layers:
    experts, hidden = config.size(*_EXPERT_COUNTS), config.size("hidden_size")
    routing = Routing(experts, config.experts_per_token(experts), activation or config.activation())
    yield Linear(router, experts, hidden, bias, quantisable=False, float32=float32_router)
    for layer in in_module("experts", gated_mlp(config, config.size(size), bias, fused=True)):
        yield layer._replace(routing=routing, layout=layout)


def qwen_experts(config: ModelConfig, index: int, *, shared: bool = False) -> Layers:
    step = config.size("decoder_sparse_step", default=1)
    has_experts = config.size(*_EXPERT_COUNTS, least=0) and (index + 1) % step == 0
    if not has_experts or index in config.layer_items("mlp_only_layers", int):
        yield from dense(config, index)
        return
    yield from routed(config, index, size="moe_intermediate_size")
    if shared:
        inner = config.size("shared_expert_intermediate_size")
        yield from in_module("shared_expert", gated_mlp(config, inner))
        yield Linear("shared_expert_gate", 1, config.size("hidden_size"), quantisable=False)


def deepseek_experts(config: ModelConfig, index: int, *, bias: str | bool = False) -> Layers:
    if index < config.size("first_k_dense_replace", least=0):
        yield from dense(config, index, bias=bias)
        return
    yield from routed(config, index, size="moe_intermediate_size", float32_router=True)
    if shared := config.size("n_shared_experts", least=0):
        inner = shared * config.size("moe_intermediate_size")
        yield from in_module("shared_experts", gated_mlp(config, inner, config.flag(bias)))
