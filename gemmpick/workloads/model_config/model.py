"""A model as the products that one GPU runs for some tokens."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from gemmpick.core.dtypes import FP8, dtype_name
from gemmpick.core.errors import InputError
from gemmpick.core.key import Key
from gemmpick.core.problem import Problem, Variant
from gemmpick.workloads.model_config import checkpoint
from gemmpick.workloads.model_config.architectures import ARCHITECTURES
from gemmpick.workloads.model_config.config import ModelConfig, UnknownModelError
from gemmpick.workloads.model_config.layers import Linear
from gemmpick.workloads.model_config.quantisation import BLOCK, Quantisation, WeightForm
from gemmpick.workloads.record import known_dtype
from gemmpick.workloads.text import quoted

TOKENS = (1, 8, 64, 512, 4096)  # from one sequence's decoding step to a long prompt

_FLOATS = ("bfloat16", "float16", "float32")
_TOKEN_HEAD_CLASS = re.compile(r"CausalLM|MaskedLM|LMHead|Generation|PreTraining")
_BLOCK_PREFIX = re.compile(r".*\.\d+\.")


class ProductKind(StrEnum):
    DENSE = "dense"
    BLOCK_SCALED = "block-scaled fp8"
    EXPERTS = "experts"
    QUANTISED = "quantised layers"  # such as of 4 bits; their problem has the model's dtype


class LayerProduct(NamedTuple):
    """What the layers of one name run in a forward pass."""

    layer: str
    # A `Problem` cannot hold scales per block, so those are "tensor" here. For experts, m is the
    # tokens, and n and k are one expert's.
    problem: Problem
    calls: int
    operation: ProductKind = ProductKind.DENSE
    experts: int = 0
    experts_per_token: int = 0
    # Its operation's key but for the tokens. None for a dense one, or a form that has no kernels.
    weights: Key | None = None
    form: WeightForm | None = None  # None where it is not quantised
    activation: str | None = None  # of experts; None where their form is not known

    @property
    def key(self) -> Key | None:
        tokens = {"tokens" if self.experts else "m": self.problem.m}
        return self.weights and Key.checked(self.weights.as_dict() | tokens)


@dataclass(frozen=True)
class TransformerModel:
    model_type: str
    dtype: str
    layer_products: tuple[LayerProduct, ...]
    notes: tuple[str, ...]

    def products(self, tokens: int) -> list[LayerProduct]:
        if type(tokens) is not int or not 1 <= tokens <= 2**24:
            raise InputError(f"a count of tokens must be from 1 to {2**24:,}, not {tokens!r}")
        return [
            each._replace(problem=each.problem._replace(m=tokens)) for each in self.layer_products
        ]


def read_model(
    values: Mapping[str, Any],
    tensor_parallel: int = 1,
    *,
    dtype: str | None = None,
    default_dtype: str = "bfloat16",
    folder: Path | None = None,
) -> TransformerModel:
    """From a parsed config. `dtype` overrides the config's, and `default_dtype` fills it in.

    The layers of an architecture that is not known are those of the checkpoint in `folder`.
    """
    if type(tensor_parallel) is not int or tensor_parallel < 1:
        raise InputError(f"tensor parallelism takes 1 or more GPUs, not {tensor_parallel!r}")
    text = values["text_config"] if isinstance(values.get("text_config"), dict) else values
    if "_diffusers_version" in values:
        raise UnknownModelError("a diffusers config does not give the sizes of its GEMMs")
    if not values.get("model_type"):
        raise UnknownModelError("the config gives no model_type")
    model_type = str(text.get("model_type") or f"{values['model_type']}_text")
    architecture = ARCHITECTURES.get(model_type)
    files = checkpoint.files_in(folder) if folder and not architecture else []
    if not (architecture or files):
        raise UnknownModelError(
            f"the architecture {quoted(model_type)} is not known, and no model.safetensors is "
            "beside the config"
        )
    defaults = architecture.defaults if architecture else {}
    config = ModelConfig({**defaults, **text}, tensor_parallel)
    if config.flag("add_cross_attention") or values.get("is_encoder_decoder"):
        raise UnknownModelError("a model with cross-attention is not known")

    notes = []
    if text is not values or "vision_config" in values:
        notes.append("only the language model is counted, not its image or audio encoders")
    if architecture:
        layers = list(architecture.body(config))
        if architecture.head and _predicts_tokens(values, architecture.is_encoder):
            layers += architecture.head(config)
        else:
            notes.append("a pooler or a classifier is not counted")
    else:
        layers = list(checkpoint.layers_in(files, config, _predicts_tokens(values, False)))
        if not layers:
            raise UnknownModelError("the checkpoint has no linear layer")
        notes.append(
            "the architecture is not known, so each matrix in the checkpoint, except embeddings, "
            "is taken to multiply every token once"
        )
    dtype = dtype or _stated_dtype(text, values)
    if dtype is None:
        notes.append(f"no dtype given, so {default_dtype} fills in")
    dtype = dtype_name(dtype or default_dtype)
    if dtype not in _FLOATS:
        raise InputError(f"a model runs in {', '.join(_FLOATS)}, not {dtype}")

    settings = values.get("quantization_config") or text.get("quantization_config")
    quantisation = Quantisation(settings, (each.name for each in layers)) if settings else None
    has_fp8 = not architecture and any(layer.quantisable for layer in layers)
    if has_fp8 and not (quantisation and quantisation.scale):
        raise UnknownModelError(
            "the checkpoint has fp8 weights, but its config no fp8 quantisation"
        )
    activation = _activation(text) if architecture else None
    counts = Counter(_product(layer, dtype, quantisation, activation) for layer in layers)
    products = tuple(product._replace(calls=calls) for product, calls in counts.items())
    return TransformerModel(model_type, dtype, products, tuple(notes))


def _predicts_tokens(values: Mapping[str, Any], is_encoder: bool) -> bool:
    classes = ModelConfig(values, 1).items("architectures", str)
    return bool(_TOKEN_HEAD_CLASS.search(classes[0])) if classes else not is_encoder


def _stated_dtype(*configs: Mapping[str, Any]) -> str | None:
    for config in configs:
        if stated := config.get("dtype") or config.get("torch_dtype"):
            if (dtype := known_dtype(str(stated))) not in _FLOATS:
                raise UnknownModelError(f"the config's dtype {quoted(str(stated))} is not known")
            return dtype
    return None


def _activation(config: Mapping[str, Any]) -> str:
    if config.get("swiglu_limit") or config.get("swiglu_alpha"):
        return "clamped"
    return str(config.get("hidden_act") or "silu")


def _product(
    layer: Linear, dtype: str, quantisation: Quantisation | None, activation: str | None
) -> LayerProduct:
    if min(layer.n, layer.k) < 1:
        raise InputError(f"the config's sizes leave {layer.name} with no weights")
    operation, variant, out_dtype = ProductKind.DENSE, Variant(), dtype
    form, has_kernels = None, True
    if layer.float32:
        dtype = "float32"
    elif quantisation and quantisation.covers(layer):
        form = quantisation.form
        if quantisation.scale is None:
            operation, has_kernels = ProductKind.QUANTISED, False
        elif quantisation.scale == BLOCK:
            operation, dtype, variant = ProductKind.BLOCK_SCALED, FP8, Variant("tensor", dtype)
        else:
            dtype, variant = FP8, Variant(quantisation.scale, dtype)
    if layer.experts and not activation:  # a checkpoint does not show what experts compute
        has_kernels = False
    has_blocks = operation is ProductKind.BLOCK_SCALED
    problem = Problem.checked(
        0, layer.n, layer.k, 1, layer.layout, dtype, layer.bias, None, variant
    )
    return LayerProduct(
        _BLOCK_PREFIX.sub("", layer.name),
        problem,
        1,
        ProductKind.EXPERTS if layer.experts else operation,
        layer.experts,
        layer.experts_per_token,
        _weights(layer, dtype, out_dtype, has_blocks) if has_kernels else None,
        form,
        activation if layer.experts else None,
    )


def _weights(layer: Linear, dtype: str, out_dtype: str, has_blocks: bool) -> Key | None:
    named: dict[str, Any] = {"out_dtype": out_dtype}
    if not layer.experts:
        named |= {"operation": "block_scaled_mm", "n": layer.n, "k": layer.k}
        return Key.checked(named) if has_blocks else None
    if layer.bias or out_dtype == "float32" or not (has_blocks or dtype == out_dtype):
        return None
    if layer.name.endswith("down_proj"):
        named |= {"gemm": "down", "hidden": layer.n, "intermediate": layer.k}
    else:
        named |= {"gemm": "gate_up", "hidden": layer.k, "intermediate": layer.n // 2}
    named |= {"experts": layer.experts, "top_k": layer.experts_per_token, "dtype": dtype}
    return Key.checked(named | {"operation": "experts"})
