"""A config's `quantization_config`: how fp8 layers are scaled, and which layers are left out."""

import re
from typing import Any

from gemmpick.core.errors import InputError
from gemmpick.workloads.model_config.config import ModelConfig, UnknownModelError
from gemmpick.workloads.text import quoted

BLOCK = "block"
_MAX_PATTERNS = 1_000
_MAX_REPEATS = 4  # in one pattern: matching takes time exponential in them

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
    def __init__(self, settings: object) -> None:
        if not isinstance(settings, dict):
            raise UnknownModelError("quantization_config is not an object")
        self.scale = _scale(settings)
        listed = [name for key in _EXCLUSIONS for name in ModelConfig(settings, 1).items(key, str)]
        patterns = {name for name in listed if name.startswith("re:") or "*" in name}
        if len(patterns) > _MAX_PATTERNS:
            raise InputError(f"quantization_config is over the limit of {_MAX_PATTERNS:,} patterns")
        self._names = {name.rstrip(".") for name in listed if name not in patterns}
        self._patterns = list(map(_compiled, patterns))

    def covers(self, module: str) -> bool:
        """A listed name leaves out the modules in it, and every module whose name ends in it."""
        inner = module.removeprefix("model.")
        # Multimodal checkpoints hold the language model under either name.
        for name in module, f"model.language_model.{inner}", f"language_model.{module}":
            parts = name.split(".")
            starts = (".".join(parts[:end]) for end in range(1, len(parts)))
            ends = (".".join(parts[start:]) for start in range(len(parts)))
            is_listed = not self._names.isdisjoint([*starts, *ends])
            if is_listed or any(pattern.match(name) for pattern in self._patterns):
                return False
        return True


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


def _compiled(pattern: str) -> re.Pattern[str]:
    if pattern.startswith("re:"):
        source = pattern.removeprefix("re:")
    else:
        source = ".*".join(map(re.escape, pattern.replace(".*", "*").split("*"))) + r"(?:\.|$)"
    try:
        if len(re.findall(r"[*+{]", source)) > _MAX_REPEATS or re.search(r"\)[*+{]", source):
            raise re.error("it repeats too much")
        return re.compile(source)
    except re.error as error:
        raise UnknownModelError(f"the pattern {quoted(pattern)} is not read: {error}") from None
