"""A linear layer, and the groups of them that many architectures share."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gemmpick.workloads.model_config.config import ModelConfig

BLOCK = "block"

_BLOCK_PREFIX = re.compile(r".*\.\d+\.")
_HEAD = re.compile(r"(^|\.)(lm_head|head|output|embed_out|decoder|vocab_projector|proj_out)$")
_ROUTER = re.compile(r"(^|\.)(gate|router|router\.(proj|layer)|shared_expert_gate)$")


class WeightForm(NamedTuple):
    """How a layer is quantised, in a config's words."""

    quantisation: str
    # Of the weight and the input: "tensor", "row", "mixed" or `BLOCK`, or None for other forms.
    scale: str | None = None
    block_size: tuple[int, ...] | None = None
    activation_scheme: str = "dynamic"
    scale_format: str = "float"


class Routing(NamedTuple):
    """Of a layer with a matrix for each expert."""

    experts: int
    experts_per_token: int
    activation: str
    has_gate: bool = True
    refusal: str | None = None  # why the runtime leaves the layer to transformers, if that is known
    is_guessed: bool = False  # nothing but the config's usual settings says what the layer computes


class Linear(NamedTuple):
    """A layer that multiplies each token by a matrix."""

    name: str  # the module's, as in transformers or in the checkpoint
    n: int
    k: int
    bias: bool = False
    layout: str = "rc"
    quantisable: bool = True  # checkpoints leave routers and output heads unquantised
    float32: bool = False  # whatever the model's dtype
    routing: Routing | None = None
    form: WeightForm | None = None  # None where it is not quantised
    batch: int = 1  # matrices that one call multiplies by
    rows_per_token: int = 1
    is_head: bool = False  # it scores the vocabulary

    @property
    def short_name(self) -> str:
        """Within its block."""
        return _BLOCK_PREFIX.sub("", self.name)

    @property
    def module(self) -> str:
        """The one that holds it."""
        return self.name.rpartition(".")[0]

    @property
    def last_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def is_in_block(self) -> bool:
        return self.short_name != self.name

    def marked_if_head(self) -> "Linear":
        is_head = not self.is_in_block and _HEAD.search(self.name)
        return self._replace(is_head=True) if is_head else self

    @property
    def is_router(self) -> bool:
        return not self.routing and bool(_ROUTER.search(self.name))


Layers = Iterator[Linear]


def in_module(module: str, layers: Iterable[Linear]) -> Layers:
    return (layer._replace(name=f"{module}.{layer.name}") for layer in layers)


def gated_mlp(config: ModelConfig, inner: int, bias: bool = False, fused: bool = False) -> Layers:
    hidden = config.size("hidden_size")
    if fused:
        yield Linear("gate_up_proj", 2 * inner, hidden, bias)
    else:
        yield from (Linear(name, inner, hidden, bias) for name in ("gate_proj", "up_proj"))
    yield Linear("down_proj", hidden, inner, bias)


def vocabulary_head(config: ModelConfig, name: str, hidden: int, bias: bool = False) -> Linear:
    return Linear(name, config.size("vocab_size"), hidden, bias, quantisable=False, is_head=True)
