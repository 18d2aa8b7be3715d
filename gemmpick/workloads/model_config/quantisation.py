"""A config's `quantization_config`: the form of its layers, and which layers are left out."""

import json
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from gemmpick.workloads.model_config.config import ModelConfig, UnknownModelError
from gemmpick.workloads.model_config.layers import BLOCK, Linear, WeightForm
from gemmpick.workloads.model_config.stored_weights import FP8_WITHOUT_SCALES, PACKED
from gemmpick.workloads.text import quoted

MAX_PATTERN_SECONDS = 2  # of processor time, for all of a config's patterns

_MATCHER = """
import json, re, signal, sys
seconds, patterns, names = json.load(sys.stdin)
signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
print(json.dumps([*{name for each in patterns for name in filter(re.compile(each).match, names)}]))
"""
_EXCLUSIONS = (
    "modules_to_not_convert",
    "ignored_layers",
    "ignore",
    "exclude_modules",
    "llm_int8_skip_modules",
)
_BLOCK_SIZE = [128, 128]  # the only one that gemmpick has kernels for
# By the strategies of the weights and of the activations.
_STRATEGIES = {
    ("tensor", "tensor"): "tensor",
    ("tensor", "token"): "mixed",
    ("channel", "tensor"): "mixed",
    ("channel", "token"): "row",
    ("block", "group"): BLOCK,
}


class Quantisation:
    def __init__(self, settings: object) -> None:
        if not isinstance(settings, dict):
            raise UnknownModelError("quantization_config is not an object")
        self._settings, self._method = settings, _method(settings)
        form = _form(self._method, settings)
        self.form = form._replace(scale=_scale(self._method, form, settings))

    def of_stored(self, stored: WeightForm) -> WeightForm:
        """The form of a layer whose tensors are `stored`. Only the config gives the input's."""
        form = self.form
        if stored == PACKED:
            return stored if form.scale else form
        is_unseen = stored == FP8_WITHOUT_SCALES or (not form.scale and self._method != "modelopt")
        if is_unseen or {form.scale, stored.scale} <= {"tensor", "row", "mixed"}:
            return form
        if stored.scale_format != "float":
            form = form._replace(scale_format=stored.scale_format)
        return form._replace(scale=stored.scale, block_size=stored.block_size)

    def applied(self, layers: Sequence[Linear], config: ModelConfig) -> list[Linear]:
        """With the form of each layer that the config does not leave out."""
        left_out, named = self._left_out(layers), self._settings.get("quantized_layers")
        has_head = self._settings.get("lm_head") is True or (
            isinstance(named, dict) and any(name.endswith("lm_head") for name in named)
        )
        of_experts = self.form
        if "fp4" in (config.values.get("expert_dtype"), self._settings.get("expert_dtype")):
            of_experts = WeightForm("fp4")

        def form_of(layer: Linear) -> WeightForm | None:
            is_conv1d = layer.layout == "rr" and self._method in ("gptq", "bitsandbytes")
            is_covered = layer.quantisable or is_conv1d or (layer.is_head and has_head)
            if layer.name in left_out or not is_covered:
                return None
            return of_experts if layer.routing else self.form

        return [layer._replace(form=form_of(layer)) for layer in layers]

    def _left_out(self, layers: Sequence[Linear]) -> set[str]:
        """A listed name leaves out the modules in it, and every module whose name ends in it."""
        settings = ModelConfig(self._settings)
        listed = [name for key in _EXCLUSIONS for name in settings.items(key, str)]
        patterns = {name for name in listed if name.startswith("re:") or "*" in name}
        names = {name.rstrip(".") for name in listed if name not in patterns}
        modules = {name: layer.name for layer in layers for name in _spellings(layer.name)}
        regexes = [_as_regex(each, self._method) for each in patterns]
        matched = _matching(list(modules), regexes) if patterns else set()
        for name in modules:
            parts = name.split(".")
            starts = (".".join(parts[:end]) for end in range(1, len(parts)))
            ends = (".".join(parts[start:]) for start in range(len(parts)))
            if not names.isdisjoint([*starts, *ends]):
                matched.add(name)
        return {modules[name] for name in matched}


def bits_in(settings: Any) -> int:
    """Of a packed weight."""
    try:
        groups = settings.get("config_groups", {}).values()
        bits = settings.get("bits") or min(each["weights"]["num_bits"] for each in groups)
    except (AttributeError, KeyError, TypeError, ValueError):
        return 4
    return bits if bits in range(1, 9) else 4


def _spellings(module: str) -> tuple[str, ...]:
    """Multimodal checkpoints hold the language model under either of two other names."""
    plain = module.replace("language_model.", "", 1)
    inner = plain.removeprefix("model.")
    return module, plain, f"model.language_model.{inner}", f"language_model.{plain}"


def _method(settings: dict[str, Any]) -> str:
    """ModelOpt's files and older ones of bitsandbytes do not name their method."""
    if settings.get("quant_algo"):
        return "modelopt"
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        return "bitsandbytes"
    if not settings.get("quant_method"):
        raise UnknownModelError("quantization_config gives neither quant_method nor quant_algo")
    return str(settings["quant_method"]).lower()


def _form(method: str, settings: dict[str, Any]) -> WeightForm:
    if method == "modelopt":
        return WeightForm(f"modelopt as {quoted(str(settings.get('quant_algo')))}")
    return WeightForm(
        method,
        None,
        tuple(ModelConfig(settings).items("weight_block_size", int)) or None,
        str(settings.get("activation_scheme", "dynamic")).lower(),
        str(settings.get("scale_fmt") or "float"),
    )


def _scale(method: str, form: WeightForm, settings: dict[str, Any]) -> str | None:
    if method == "fp8":
        if not form.block_size:
            return "tensor"
        return BLOCK if list(form.block_size) == _BLOCK_SIZE else None
    if method == "fbgemm_fp8":
        return "row"
    if method == "modelopt":
        return "tensor" if settings.get("quant_algo") == "FP8" else None
    if method == "compressed-tensors" and isinstance(groups := settings.get("config_groups"), dict):
        scales = set(map(_group_scale, groups.values()))
        return scales.pop() if len(scales) == 1 else None
    return None


def _group_scale(group: Any) -> str | None:
    try:
        operands = group["weights"], group["input_activations"]
        is_fp8 = all((each["type"], each["num_bits"]) == ("float", 8) for each in operands)
        if is_fp8 and group["targets"] == ["Linear"]:
            if operands[0].get("block_structure") not in (None, _BLOCK_SIZE):
                return None
            return _STRATEGIES[operands[0]["strategy"], operands[1]["strategy"]]
    except (KeyError, TypeError):
        pass
    return None


def _matching(names: list[str], regexes: list[str]) -> set[str]:
    """A pattern can backtrack for years, and only a process of its own can be stopped safely."""
    request = json.dumps([MAX_PATTERN_SECONDS, regexes, names])
    command = [sys.executable, "-I", "-S", "-c", _MATCHER]
    done = subprocess.run(command, input=request, capture_output=True, text=True, check=False)
    if done.returncode:
        cause = f"they take more than the limit of {MAX_PATTERN_SECONDS} s to match"
        if done.returncode != -signal.SIGVTALRM:
            cause = quoted(done.stderr.strip().rpartition("\n")[2])
        raise UnknownModelError(f"the patterns in quantization_config are not read: {cause}")
    return set(json.loads(done.stdout))


def _as_regex(pattern: str, method: str) -> str:
    if pattern.startswith("re:"):
        return pattern.removeprefix("re:")
    if method != "modelopt":  # whose patterns are globs, so that "1.*" does not match "10"
        pattern = pattern.replace(".*", "*")
    return ".*".join(map(re.escape, pattern.split("*"))) + r"(?:\.|$)"
