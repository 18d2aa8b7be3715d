"""A linear layer, and the groups of them that many architectures share."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gemmpick.workloads.model_config.config import ModelConfig


class Linear(NamedTuple):
    """One GPU's part of a layer that multiplies each token by a matrix."""

    name: str  # the module's, as in transformers
    n: int
    k: int
    bias: bool = False
    layout: str = "rc"
    quantisable: bool = True  # checkpoints leave routers and output heads unquantised
    float32: bool = False  # whatever the model's dtype
    experts: int = 0  # with a matrix each; 0 for an ordinary layer
    experts_per_token: int = 0


Layers = Iterator[Linear]


def in_module(module: str, layers: Iterable[Linear]) -> Layers:
    return (layer._replace(name=f"{module}.{layer.name}") for layer in layers)


def mlp(config: ModelConfig, names: tuple[str, str], hidden: int, inner: int, bias: bool) -> Layers:
    inner = config.per_gpu(inner, "intermediate features")
    yield Linear(names[0], inner, hidden, bias)
    yield Linear(names[1], hidden, inner, bias)


def gated_mlp(config: ModelConfig, inner: int, bias: bool = False, fused: bool = False) -> Layers:
    up, down = mlp(config, ("up_proj", "down_proj"), config.size("hidden_size"), inner, bias)
    if fused:
        yield up._replace(name="gate_up_proj", n=2 * up.n)
    else:
        yield from (up._replace(name="gate_proj"), up)
    yield down


def vocabulary_head(config: ModelConfig, name: str, hidden: int, bias: bool = False) -> Linear:
    words = -(-config.size("vocab_size") // config.tensor_parallel)
    return Linear(name, words, hidden, bias, quantisable=False)
