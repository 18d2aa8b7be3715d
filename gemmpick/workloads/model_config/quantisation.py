"""A config's `quantization_config`: the form of its layers, and which layers are left out."""

import json
import re
import signal
import subprocess
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from gemmpick.workloads.model_config.config import ModelConfig, UnknownModelError
from gemmpick.workloads.model_config.layers import Linear
from gemmpick.workloads.text import quoted

BLOCK = "block"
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
_WITHOUT_KERNELS = "awq", "gptq", "mxfp4", "bitsandbytes"
# By the strategies of the weights and of the activations.
_STRATEGIES = {
    ("tensor", "tensor"): "tensor",
    ("tensor", "token"): "row",
    ("channel", "tensor"): "row",
    ("channel", "token"): "row",
    ("block", "group"): BLOCK,
}


class WeightForm(NamedTuple):
    """How a layer is quantised, in a config's words."""

    quantisation: str
    block_size: tuple[int, ...] | None = None
    activation_scheme: str = "dynamic"
    scale_format: str = "float"


class Quantisation:
    def __init__(self, settings: object, modules: Iterable[str]) -> None:
        if not isinstance(settings, dict):
            raise UnknownModelError("quantization_config is not an object")
        self._method = _method(settings)
        self.form = _form(self._method, settings)
        # Of fp8 layers. None for a form that gemmpick has no kernels for.
        self.scale = _scale(self._method, self.form, settings)
        named = settings.get("quantized_layers")
        self._has_head = settings.get("lm_head") is True or (
            isinstance(named, dict) and any(name.endswith("lm_head") for name in named)
        )
        listed = [name for key in _EXCLUSIONS for name in ModelConfig(settings, 1).items(key, str)]
        patterns = {name for name in listed if name.startswith("re:") or "*" in name}
        self._names = {name.rstrip(".") for name in listed if name not in patterns}
        spellings = [name for module in modules for name in _spellings(module)]
        regexes = [_as_regex(each, self._method) for each in patterns]
        self._matched = _matching(spellings, regexes) if patterns else set()

    def covers(self, layer: Linear) -> bool:
        """A listed name leaves out the modules in it, and every module whose name ends in it."""
        is_conv1d = layer.layout == "rr" and self._method in ("gptq", "bitsandbytes")
        if not (layer.quantisable or is_conv1d or (layer.name == "lm_head" and self._has_head)):
            return False
        for name in _spellings(layer.name):
            parts = name.split(".")
            starts = (".".join(parts[:end]) for end in range(1, len(parts)))
            ends = (".".join(parts[start:]) for start in range(len(parts)))
            if name in self._matched or not self._names.isdisjoint([*starts, *ends]):
                return False
        return True


def _spellings(module: str) -> tuple[str, ...]:
    """Multimodal checkpoints hold the language model under either of two other names."""
    inner = module.removeprefix("model.")
    return module, f"model.language_model.{inner}", f"language_model.{module}"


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
        tuple(ModelConfig(settings, 1).items("weight_block_size", int)) or None,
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
    if method in _WITHOUT_KERNELS:
        return None
    raise UnknownModelError(f"the quantisation {quoted(method)} is not known")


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
