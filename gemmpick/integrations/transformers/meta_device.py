"""The program that builds a config's model on the meta device, and records its layers.

It runs only classes of the installed transformers, and never a model's own code.
"""

import json
import re
import resource
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from gemmpick.core.errors import InputError
from gemmpick.integrations.transformers.experts_form import form_of
from gemmpick.workloads.model_config.layers import Linear, Routing

_TOKENS = 13  # a prime that is no model's size, so that it shows in a product's rows
_PRODUCTS = "mm", "addmm", "bmm", "baddbmm"
_AUTO_CLASSES = "ForCausalLM", "ForImageTextToText", "ForSeq2SeqLM", ""  # after "AutoModel"
# These would load kernels or other models, or change nothing but the weights' type.
_IGNORED = re.compile(r"auto_map|quantization_config|(torch_)?dtype|.*_implementation\w*")


def main(most_seconds: int, most_bytes: int) -> None:
    for limit, most in (resource.RLIMIT_CPU, most_seconds), (resource.RLIMIT_DATA, most_bytes):
        with suppress(ValueError):  # where a lower limit holds already
            resource.setrlimit(limit, (most, most))
    values, only_experts = json.load(sys.stdin)
    try:
        print("\n" + json.dumps(recorded(values, only_experts)))
    except Exception as error:
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        sys.exit(kind + " ".join(str(error).split()))


def recorded(values: dict[str, Any], only_experts: bool = False) -> tuple[list[Linear], list[str]]:
    """The layers, and notes. A multimodal model that needs more than text gives its text model."""
    values = _without_ignored(values)
    try:
        return _layers(built(values), only_experts)
    except Exception:
        if not isinstance(text := values.get("text_config"), dict) or "model_type" not in text:
            raise
        return _layers(built(text | {"architectures": None}), only_experts)


def _without_ignored(values: Any) -> Any:
    if not isinstance(values, dict):
        return values
    return {key: _without_ignored(x) for key, x in values.items() if not _IGNORED.fullmatch(key)}


def built(values: dict[str, Any]) -> Any:
    named = next(iter(values.get("architectures") or ()), "")
    kind: Any = getattr(transformers, named, None) if named[:1].isupper() else None
    if not (isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)):
        kind = None
    config = _config(values, kind)
    with torch.device("meta"):
        if kind and isinstance(config, kind.config_class):
            model = kind._from_config(config, dtype=torch.bfloat16)
        else:
            classes = [getattr(transformers, f"AutoModel{name}") for name in _AUTO_CLASSES]
            classes = classes[1:] if config.is_encoder_decoder else classes
            auto = next((x for x in classes if type(config) in x._model_mapping), classes[-1])
            model = auto.from_config(config, dtype=torch.bfloat16, trust_remote_code=False)
    for name, weight in model.named_parameters():  # as loading a checkpoint does
        if any(each in name for each in model._keep_in_fp32_modules_strict or ()):
            weight.data = weight.data.float()
    return model.eval()


def _config(values: dict[str, Any], kind: Any) -> Any:
    if values["model_type"] in transformers.CONFIG_MAPPING:
        config_class = transformers.CONFIG_MAPPING[values["model_type"]]
    elif kind:
        config_class = kind.config_class
    else:
        version = transformers.__version__
        raise InputError(f"version {version} has no architecture {values['model_type']!r:.60}")
    values = {name: value for name, value in values.items() if name != "model_type"}
    if "text_config" in config_class.sub_configs and "hidden_size" in values:
        # transformers would ignore the sizes of a flat config, and build its default model.
        values = {"text_config": dict(values)} | values
    return config_class.from_dict(values)


def _layers(model: Any, only_experts: bool) -> tuple[list[Linear], list[str]]:
    experts = {name: x for name, x in model.named_modules() if hasattr(x, "_apply_gate")}
    if only_experts:
        return [each for name, x in experts.items() for each in _experts(name, x, 0)], []
    if model.main_input_name != "input_ids":
        raise InputError(f"its input is {model.main_input_name}, which has no count of tokens")
    recorder = _Recorder(model)
    for name, layer in experts.items():
        layer.forward = partial(recorder.run_experts, name, layer)
    inputs = {"input_ids": torch.zeros(1, _TOKENS, dtype=torch.long, device="meta")}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = inputs["input_ids"]
    with torch.no_grad(), recorder:
        model(**inputs)
    ran = {layer.name for layer in recorder.layers}
    if not ran:
        raise InputError("it has no linear layer")
    for name, weight in model.named_parameters():
        is_of_experts = ".experts." in name and weight.dim() > 1 and not name.endswith("bias")
        if is_of_experts and name.removesuffix(".weight") not in ran:
            raise InputError("which of its experts run depends on the data")
    notes = ["the encoder and the decoder each get every token"] * ("decoder_input_ids" in inputs)
    if names := ", ".join(recorder.left_out):
        notes.append(f"layers that do not run on every token are not counted: {names}")
    return recorder.layers, notes


def _experts(name: str, layer: Any, experts_per_token: int) -> Iterator[Linear]:
    activation, refusal = form_of(layer)
    for role in "gate_up_proj" if layer.has_gate else "up_proj", "down_proj":
        count, *sides = getattr(layer, role).shape
        n, k = reversed(sides) if layer.is_transposed else sides
        layout = "rr" if layer.is_transposed else "rc"
        routing = Routing(
            count, experts_per_token, activation or "unknown", layer.has_gate, refusal
        )
        yield Linear(f"{name}.{role}", n, k, layer.has_bias, layout, routing=routing)


class _Recorder(TorchDispatchMode):
    """Notes each product whose second operand is a weight, or a view or a copy of one."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.layers: list[Linear] = []
        self.left_out: dict[str, None] = {}
        self._model = model
        self._linears = {name for name, x in model.named_modules() if isinstance(x, nn.Linear)}
        # A tied weight has the last of its names, which is the head's.
        weights = model.named_parameters(remove_duplicate=False)
        self._names = {weight.untyped_storage(): name for name, weight in weights}

    def run_experts(self, name: str, layer: Any, *given: Tensor, **named: Tensor) -> Tensor:
        x, ids, *_ = *given, *named.values()
        self.layers += _experts(name, layer, ids.shape[-1])
        return torch.empty_like(x)

    def __torch_dispatch__(
        self, op: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kind = op.__name__.partition(".")[0]
        if kind == "_local_scalar_dense" and args[0].is_meta and args[0].dtype == torch.bool:
            return False  # of a check on the mask or the positions, which changes no layer
        result = op(*args, **kwargs or {})
        if kind in ("_to_copy", "clone") and (name := self._names.get(args[0].untyped_storage())):
            self._names[result.untyped_storage()] = name
        elif kind in _PRODUCTS and (name := self._names.get(args[-1].untyped_storage())):
            self._add(name.removesuffix(".weight"), args[-2], args[-1], kind == "addmm")
        return result

    def _add(self, name: str, a: Tensor, b: Tensor, has_bias: bool) -> None:
        *batch, k, n = b.shape
        layer = Linear(name, n, k, has_bias, "rc" if b.stride(-2) == 1 else "rr").marked_if_head()
        if a.shape[-2] % _TOKENS:
            self.left_out[layer.short_name] = None
            return
        is_linear = name in self._linears
        is_kept = any(each in name for each in self._model._keep_in_fp32_modules or ())
        is_float32 = b.dtype == torch.float32
        is_plain = layer.is_head or layer.is_router or is_kept or is_float32
        self.layers.append(
            layer._replace(
                quantisable=(is_linear or bool(batch)) and not is_plain,
                float32=is_float32,
                batch=batch[0] if batch else 1,
                rows_per_token=a.shape[-2] // _TOKENS,
            )
        )
