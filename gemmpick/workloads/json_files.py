"""Telling a model's config and a profiler's trace from other files, by how they start."""

import json
import re
from pathlib import Path
from typing import Any

from gemmpick.core.errors import InputError
from gemmpick.workloads.text import HEAD_BYTES, open_bytes

MAX_CONFIG_BYTES = HEAD_BYTES
MAX_CONFIG_DEPTH = 100
CONFIG_KEYS = frozenset({"model_type", "architectures", "_diffusers_version"})

_TOO_DEEP = f"the config is nested past the limit of {MAX_CONFIG_DEPTH} levels"
_TRACE = re.compile(rb'\s*+\{.*?"(?:traceEvents|deviceProperties)"\s*:', re.DOTALL)
_BARE_TRACE = re.compile(
    rb'\s*+\[\s*+\{.{0,2000}?"ph"\s*:', re.DOTALL
)  # the older form: only events
_CONFIG = re.compile(rb'\s*+\{.*?"(?:model_type|architectures|_diffusers_version)"\s*:', re.DOTALL)


def is_trace(head: bytes) -> bool:
    return bool(_TRACE.match(head) or _BARE_TRACE.match(head))


def config_in(head: bytes, path: Path) -> dict[str, Any] | None:
    """The parsed config, if the file at `path`, which starts with `head`, is one."""
    if is_trace(head) or not _CONFIG.match(head):
        return None
    values = _parsed(head)
    if not (isinstance(values, dict) and values.keys() & CONFIG_KEYS):
        return None
    return _with_quantisation(values, path)


def config_values(head: bytes, path: Path) -> dict[str, Any]:
    """Of a file that must be a config."""
    if not isinstance(values := _parsed(head), dict):
        raise InputError("the config is not one JSON object")
    return _with_quantisation(values, path)


def _with_quantisation(values: dict[str, Any], path: Path) -> dict[str, Any]:
    if not values.get("quantization_config") and (settings := _modelopt_settings(path)):
        values["quantization_config"] = settings
    return values


def _modelopt_settings(config: Path) -> dict[str, Any] | None:
    """ModelOpt may describe a checkpoint's quantisation only in a file beside its config."""
    path = config.with_name(config.name.removesuffix("config.json") + "hf_quant_config.json")
    if not (config.name.endswith("config.json") and path.is_file()):
        return None
    with open_bytes(path) as stream:
        values = _parsed(stream.peek(HEAD_BYTES))
        settings = values.get("quantization", values) if isinstance(values, dict) else None
        if not (isinstance(settings, dict) and "quant_algo" in settings):
            raise InputError("the file gives no quant_algo")
    return settings if settings["quant_algo"] else None  # null where only the KV cache is quantised


def _parsed(head: bytes) -> Any:
    """None where other text follows the JSON, as in a log with an object on its first line."""
    text = head.decode(errors="replace").lstrip()
    try:
        values, end = json.JSONDecoder().raw_decode(text)
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except ValueError as error:
        if len(head) >= MAX_CONFIG_BYTES:
            raise InputError(f"a config is limited to {MAX_CONFIG_BYTES >> 20} MiB") from None
        raise InputError(f"the config is not valid JSON: {error}") from None
    _check_depth(values)
    return None if text[end:].strip() else values


def _check_depth(config: Any) -> None:
    level = [config] if isinstance(config, dict | list) else []
    for _ in range(MAX_CONFIG_DEPTH):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for values in inner for each in values if isinstance(each, dict | list)]
    if level:
        raise InputError(_TOO_DEEP)
