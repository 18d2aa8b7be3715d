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
_WITHOUT_KERNELS = {"awq": "AWQ", "gptq": "GPTQ", "mxfp4": "MXFP4", "bitsandbytes": "bitsandbytes"}
# By the strategies of the weights and of the activations.
_STRATEGIES = {
    ("tensor", "tensor"): "tensor",
    ("tensor", "token"): "row",
    ("channel", "tensor"): "row",
    ("channel", "token"): "row",
    ("block", "group"): BLOCK,
}


class _Form(NamedTuple):
    scale: str | None  # of fp8 layers; None for a form that gemmpick has no kernels for
    obstacle: str | None  # why gemmpick does not reach the layers in transformers


class Quantisation:
    def __init__(self, settings: object, modules: Iterable[str]) -> None:
        if not isinstance(settings, dict):
            raise UnknownModelError("quantization_config is not an object")
        self._method = _method(settings)
        self.scale, self.obstacle = _form(self._method, settings)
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


def _form(method: str, settings: dict[str, Any]) -> _Form:
    if method == "fp8":
        return _transformers_fp8(settings)
    if method == "fbgemm_fp8":
        return _Form("row", "transformers runs fbgemm_fp8 layers on FBGEMM's kernels")
    if method == "modelopt":
        if (algorithm := str(settings.get("quant_algo"))) == "FP8":
            return _Form("tensor", "transformers has no fp8 kernels for ModelOpt's checkpoints")
        return _without_kernels(f"ModelOpt's {quoted(algorithm)}")
    if method == "compressed-tensors" and isinstance(groups := settings.get("config_groups"), dict):
        scales = set(map(_group_scale, groups.values()))
        if len(scales) == 1 and (scale := scales.pop()):
            return _Form(scale, "by default, transformers runs no fp8 GEMM for compressed-tensors")
        return _without_kernels("this form of compressed-tensors")
    if method in _WITHOUT_KERNELS:
        return _without_kernels(_WITHOUT_KERNELS[method])
    raise UnknownModelError(f"the quantisation {quoted(method)} is not known")


def _transformers_fp8(settings: dict[str, Any]) -> _Form:
    own_kernels = "transformers keeps its own kernels for fp8 layers with"
    if not (block := settings.get("weight_block_size")):
        return _Form("tensor", f"{own_kernels} one scale for each tensor")
    if block not in (_BLOCK_SIZE, tuple(_BLOCK_SIZE)):
        return _without_kernels(f"fp8 blocks of {quoted(str(block))}")
    if (scale_format := settings.get("scale_fmt")) not in (None, "float"):
        return _Form(BLOCK, f"{own_kernels} {quoted(str(scale_format))} scales")
    if str(settings.get("activation_scheme", "dynamic")).lower() != "dynamic":
        return _Form(BLOCK, f"{own_kernels} static scales")
    return _Form(BLOCK, None)


def _without_kernels(form: str) -> _Form:
    return _Form(None, f"gemmpick has no kernels for layers quantised with {form}")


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
