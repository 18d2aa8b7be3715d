"""A model's whole layers: from its checkpoint, from the table of architectures, or by recording."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from gemmpick.core.errors import InputError
from gemmpick.workloads.model_config import checkpoint, recorded
from gemmpick.workloads.model_config.architectures import ARCHITECTURES, Architecture
from gemmpick.workloads.model_config.config import ModelConfig, UnknownModelError
from gemmpick.workloads.model_config.headers import Tensors
from gemmpick.workloads.model_config.layers import Linear
from gemmpick.workloads.model_config.quantisation import Quantisation, bits_in
from gemmpick.workloads.model_config.source import ModelSource
from gemmpick.workloads.model_config.stored_weights import FP8_WITHOUT_SCALES
from gemmpick.workloads.text import quoted

_TOKEN_HEAD_CLASS = re.compile(r"CausalLM|MaskedLM|LMHead|Generation|PreTraining")
_BLOCK_INDEX = re.compile(r"\.(\d+)\.")
_ONLY_LANGUAGE = "only the language model is counted, not its image or audio encoders"


class Found(NamedTuple):
    layers: list[Linear]
    notes: list[str]
    dtype: str | None = None  # of the checkpoint's floats


class Description:
    """What a config says of its language model."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        if "_diffusers_version" in values:
            raise UnknownModelError("a diffusers config does not give the sizes of its GEMMs")
        text = values["text_config"] if isinstance(values.get("text_config"), dict) else values
        self.values, self.is_multimodal = values, text is not values or "vision_config" in values
        outer = values.get("model_type")
        self.model_type = str(text.get("model_type") or f"{outer}_text") if outer else None
        self.architecture = ARCHITECTURES.get(self.model_type or "")
        defaults = self.architecture.defaults if self.architecture else {}
        self.config = ModelConfig({**defaults, **text})
        self.quantisation = values.get("quantization_config") or text.get("quantization_config")
        classes = ModelConfig(values).items("architectures", str)
        is_encoder = self.architecture and self.architecture.is_encoder
        self.has_head = bool(_TOKEN_HEAD_CLASS.search(classes[0])) if classes else not is_encoder


def layers_of(source: ModelSource, model: Description) -> Found:
    model.config.check_layer_counts()
    try:
        if tensors := source.read_tensors():
            return _from_checkpoint(tensors, model)
    except InputError as error:
        try:
            found = _from_config(model)
        except InputError:
            raise error from None
        cause = error.cause if isinstance(error, UnknownModelError) else error
        return found._replace(notes=[f"only the config is read, since {cause}", *found.notes])
    return _from_config(model)


def _from_checkpoint(tensors: Tensors, model: Description) -> Found:
    architecture, config = model.architecture, model.config
    layers = checkpoint.layers_in(tensors, config, model.has_head, bits_in(model.quantisation))
    if all(layer.is_head for layer in layers):
        raise UnknownModelError("the checkpoint has no linear layer")
    if model.quantisation:
        quantisation = Quantisation(model.quantisation)
        layers = [x._replace(form=x.form and quantisation.of_stored(x.form)) for x in layers]
    if any(layer.form == FP8_WITHOUT_SCALES for layer in layers):
        raise UnknownModelError("the checkpoint has fp8 weights, but no scales for them")
    notes = [_ONLY_LANGUAGE] if checkpoint.has_encoders(tensors) else []
    if architecture:
        layers = _as_the_architecture_runs(layers, architecture, model)
    else:
        notes.append(
            "each matrix in the checkpoint, except embeddings and classifiers, is taken to "
            "multiply every token once"
        )
        if any(layer.routing for layer in layers):
            layers = _with_transformers_experts(layers, model)
    return Found(layers, notes, checkpoint.dtype_in(tensors))


def _as_the_architecture_runs(
    layers: list[Linear], architecture: Architecture, model: Description
) -> list[Linear]:
    if architecture.is_encoder:  # whose checkpoints hold the heads of other tasks too
        head = architecture.head(model.config) if architecture.head and model.has_head else ()
        return [*(layer for layer in layers if layer.is_in_block), *head]
    known = {}
    with suppress(UnknownModelError):  # from a config that leaves out sizes
        known = {layer.short_name: layer for layer in architecture.body(model.config)}
    for at, layer in enumerate(layers):
        if (like := known.get(layer.short_name)) and (layer.routing or layer.is_router):
            layers[at] = _run_like(layer, like)
    return layers


def _with_transformers_experts(layers: list[Linear], model: Description) -> list[Linear]:
    """A checkpoint does not show its experts' activation, nor how they weigh their outputs."""
    built = {}
    if model.model_type and recorded.is_possible():
        with suppress(UnknownModelError):
            built = {_place(x): x for x in recorded.layers_of(model.values, only_experts=True)[0]}
    for at, layer in enumerate(layers):
        if routing := layer.routing:
            unseen = layer._replace(routing=routing._replace(is_guessed=True))
            layers[at] = _run_like(layer, built.get(_place(layer), unseen))
    return layers


def _run_like(stored: Linear, like: Linear) -> Linear:
    """With what a checkpoint does not show."""
    if routing := stored.routing:
        form = like.routing or routing
        routing = form._replace(
            experts=routing.experts, experts_per_token=routing.experts_per_token
        )
    return stored._replace(routing=routing, layout=like.layout, float32=like.float32)


def _place(layer: Linear) -> tuple[tuple[str, ...], str]:
    """transformers renames a checkpoint's modules, but keeps their numbers."""
    return tuple(_BLOCK_INDEX.findall(layer.name)), layer.last_name


def _from_config(model: Description) -> Found:
    if not model.model_type:
        raise UnknownModelError("the config gives no model_type")
    if model.config.flag("add_cross_attention"):
        raise UnknownModelError("a model with cross-attention is not known")
    try:
        layers, notes = _from_table(model)
    except UnknownModelError:
        if not recorded.is_possible():
            raise
        layers, notes = recorded.layers_of(model.values)
    if model.quantisation:
        layers = Quantisation(model.quantisation).applied(layers, model.config)
    return Found(layers, [*[_ONLY_LANGUAGE] * model.is_multimodal, *notes])


def _from_table(model: Description) -> tuple[list[Linear], list[str]]:
    if not (architecture := model.architecture) or model.values.get("is_encoder_decoder"):
        raise UnknownModelError(
            f"the architecture {quoted(model.model_type or '')} is not known",
            "Name its checkpoint's folder or its id on the hub, or install torch and transformers",
        )
    layers = list(architecture.body(model.config))
    if architecture.head and model.has_head:
        return [*layers, *architecture.head(model.config)], []
    return layers, ["a pooler or a classifier is not counted"]
