"""A config's `quantization_config`: how fp8 layers are scaled, and which layers are left out."""

import json
import re
import signal
import subprocess
import sys
from collections.abc import Iterable
from typing import Any

from gemmpick.workloads.model_config.config import ModelConfig, UnknownModelError
from gemmpick.workloads.text import quoted

BLOCK = "block"
MAX_PATTERN_SECONDS = 2  # of processor time, for all of a config's patterns

_MATCHER = """
import json, re, signal, sys
seconds, patterns, names = json.load(sys.stdin)
signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
print(json.dumps([*{name for each in patterns for name in filter(re.compile(each).match, names)}]))
"""
_EXCLUSIONS = ("modules_to_not_convert", "ignored_layers", "ignore", "exclude_modules")
# By the strategies of the weights and of the activations.
_STRATEGIES = {
    ("tensor", "tensor"): "tensor",
    ("tensor", "token"): "row",
    ("channel", "tensor"): "row",
    ("channel", "token"): "row",
    ("block", "group"): BLOCK,
}


class Fp8Quantisation:
    def __init__(self, settings: object, modules: Iterable[str]) -> None:
        if not isinstance(settings, dict):
            raise UnknownModelError("quantization_config is not an object")
        self.scale = _scale(settings)
        listed = [name for key in _EXCLUSIONS for name in ModelConfig(settings, 1).items(key, str)]
        patterns = {name for name in listed if name.startswith("re:") or "*" in name}
        self._names = {name.rstrip(".") for name in listed if name not in patterns}
        spellings = [name for module in modules for name in _spellings(module)]
        self._matched = _matching(spellings, patterns) if patterns else set()

    def covers(self, module: str) -> bool:
        """A listed name leaves out the modules in it, and every module whose name ends in it."""
        for name in _spellings(module):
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


def _scale(settings: dict[str, Any]) -> str:
    method = str(settings.get("quant_method"))
    if method == "fp8":
        return BLOCK if settings.get("weight_block_size") else "tensor"
    if method == "fbgemm_fp8":
        return "row"
    if method == "modelopt" and settings.get("quant_algo") == "FP8":
        return "tensor"
    if method == "compressed-tensors" and isinstance(groups := settings.get("config_groups"), dict):
        scales = set(map(_group_scale, groups.values()))
        if len(scales) == 1 and (scale := scales.pop()):
            return scale
    raise UnknownModelError(
        f"this {quoted(method)} quantisation is not fp8 weights with fp8 activations, scaled in a "
        "known way"
    )


def _group_scale(group: Any) -> str | None:
    try:
        operands = group["weights"], group["input_activations"]
        is_fp8 = all((each["type"], each["num_bits"]) == ("float", 8) for each in operands)
        if is_fp8 and group["targets"] == ["Linear"]:
            return _STRATEGIES[operands[0]["strategy"], operands[1]["strategy"]]
    except (KeyError, TypeError):
        pass
    return None


def _matching(names: list[str], patterns: Iterable[str]) -> set[str]:
    """A pattern can backtrack for years, and only a process of its own can be stopped safely."""
    request = json.dumps([MAX_PATTERN_SECONDS, list(map(_as_regex, patterns)), names])
    command = [sys.executable, "-I", "-S", "-c", _MATCHER]
    done = subprocess.run(command, input=request, capture_output=True, text=True, check=False)
    if done.returncode:
        cause = f"they take more than the limit of {MAX_PATTERN_SECONDS} s to match"
        if done.returncode != -signal.SIGVTALRM:
            cause = quoted(done.stderr.strip().rpartition("\n")[2])
        raise UnknownModelError(f"the patterns in quantization_config are not read: {cause}")
    return set(json.loads(done.stdout))


def _as_regex(pattern: str) -> str:
    if pattern.startswith("re:"):
        return pattern.removeprefix("re:")
    return ".*".join(map(re.escape, pattern.replace(".*", "*").split("*"))) + r"(?:\.|$)"
