"""A model as the products that one GPU runs for some tokens."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gemmpick.core.dtypes import dtype_name
from gemmpick.core.errors import InputError
from gemmpick.workloads.model_config import finding, parallel, vllm
from gemmpick.workloads.model_config.config import UnknownModelError
from gemmpick.workloads.model_config.layers import Linear
from gemmpick.workloads.model_config.products import LayerProduct
from gemmpick.workloads.model_config.source import ModelSource, config_of
from gemmpick.workloads.record import known_dtype
from gemmpick.workloads.text import quoted

TOKENS = (1, 8, 64, 512, 4096)  # from one sequence's decoding step to a long prompt
TRANSFORMERS, VLLM = ENGINES = "transformers", "vllm"

_FLOATS = ("bfloat16", "float16", "float32")
_MOST_TOKENS = 2**24


@dataclass(frozen=True)
class TransformerModel:
    model_type: str
    dtype: str
    engine: str
    calls: Mapping[Linear, int]  # of one GPU's layers, by their names within a block
    notes: tuple[str, ...]

    def products(self, tokens: int, requests: int | None = None) -> list[LayerProduct]:
        """With `requests`, the head runs on the last token of each."""
        _check_count("tokens", tokens)
        if requests is not None:
            _check_count("requests", requests)
        in_vllm = self.engine == VLLM
        last_tokens = min(tokens, requests or (vllm.usual_requests(tokens) if in_vllm else tokens))
        rows = vllm.padded_tokens(tokens) if in_vllm else tokens
        return [
            LayerProduct(
                x, calls, last_tokens if x.is_head else rows * x.rows_per_token, self.dtype
            )
            for x, calls in self.calls.items()
            if not (in_vllm and last_tokens == tokens and vllm.only_reads_prompts(x))
        ]


def read_model(
    source: ModelSource | Mapping[str, Any],
    tensor_parallel: int = 1,
    *,
    dtype: str | None = None,
    default_dtype: str = "bfloat16",
    engine: str = TRANSFORMERS,
) -> TransformerModel:
    """`dtype` overrides the model's, and `default_dtype` fills it in."""
    if type(tensor_parallel) is not int or tensor_parallel < 1:
        raise InputError(f"tensor parallelism takes 1 or more GPUs, not {tensor_parallel!r}")
    check_engine(engine)
    source = source if isinstance(source, ModelSource) else config_of(source)
    model = finding.Description(source.values)
    stated = dtype or _stated_dtype(model.config.values, model.values)
    layers, notes, stored = finding.layers_of(source, model)
    if empty := next((layer for layer in layers if min(layer.n, layer.k) < 1), None):
        raise InputError(f"the model's sizes leave {empty.name} with no weights")
    if not (stated or stored):
        notes.append(f"no dtype given, so {default_dtype} fills in")
    own = dtype_name(stated or stored or default_dtype)
    if own not in _FLOATS:
        raise InputError(f"a model runs in {', '.join(_FLOATS)}, not {own}")
    if engine == VLLM:
        if own == "float32" and not dtype:
            own = "bfloat16"
            notes.append("vLLM runs a float32 model in bfloat16, unless it is told otherwise")
        layers = list(vllm.whole_layers(layers, model.config))
    layers = list(parallel.split(layers, model.config, tensor_parallel))
    if engine == VLLM:
        layers = list(vllm.fused(layers))
    calls = Counter(layer._replace(name=layer.short_name) for layer in layers)
    return TransformerModel(model.model_type or "unknown", own, engine, calls, tuple(notes))


def check_engine(engine: str) -> None:
    if engine not in ENGINES:
        raise InputError(f"the engine is {' or '.join(ENGINES)}, not {quoted(str(engine))}")


def _check_count(what: str, count: int) -> None:
    if type(count) is not int or not 1 <= count <= _MOST_TOKENS:
        raise InputError(f"a count of {what} must be from 1 to {_MOST_TOKENS:,}, not {count!r}")


def _stated_dtype(*configs: Mapping[str, Any]) -> str | None:
    for config in configs:
        if stated := config.get("dtype") or config.get("torch_dtype"):
            if (dtype := known_dtype(str(stated))) not in _FLOATS:
                raise UnknownModelError(f"the config's dtype {quoted(str(stated))} is not known")
            return dtype
    return None
