"""Telling a model's config and a profiler's trace from other files, by how they start."""

import json
import re
from pathlib import Path
from typing import Any

from gemmpick.core.errors import InputError
from gemmpick.workloads.text import HEAD_BYTES, open_bytes

MAX_CONFIG_BYTES = HEAD_BYTES
MAX_CONFIG_DEPTH = 100

_TOO_DEEP = f"the config is nested past the limit of {MAX_CONFIG_DEPTH} levels"
_TRACE = re.compile(rb'\s*+\{.*?"(?:traceEvents|deviceProperties)"\s*:', re.DOTALL)
_BARE_TRACE = re.compile(
    rb'\s*+\[\s*+\{.{0,2000}?"ph"\s*:', re.DOTALL
)  # the older form: only events
_CONFIG = re.compile(rb'\s*+\{.*?"(?:model_type|architectures)"\s*:', re.DOTALL)


def file_or_config(path: Path) -> Path:
    """A model's folder stands for its config."""
    if not path.is_dir():
        return path
    if not (path / "config.json").exists():
        raise InputError(f"{path} is a folder with no config.json: name a file")
    return path / "config.json"


def is_trace(head: bytes) -> bool:
    return bool(_TRACE.match(head) or _BARE_TRACE.match(head))


def config_in(head: bytes) -> dict[str, Any] | None:
    """The parsed config, if the file that starts with `head` is one."""
    if is_trace(head) or not _CONFIG.match(head):
        return None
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
    is_whole = not text[end:].strip()  # a log may have an object on its first line
    return values if is_whole and values.keys() & {"model_type", "architectures"} else None


def _check_depth(config: Any) -> None:
    level = [config]
    for _ in range(MAX_CONFIG_DEPTH):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for values in inner for each in values if isinstance(each, dict | list)]
    if level:
        raise InputError(_TOO_DEEP)


def config_at(path: Path) -> dict[str, Any] | None:
    with open_bytes(file_or_config(path)) as stream:
        return config_in(stream.peek(HEAD_BYTES))
