"""What a name says about a model: a config, a checkpoint's folder or file, or an id on the hub."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from gemmpick.core.errors import InputError
from gemmpick.workloads import json_files
from gemmpick.workloads.model_config import headers, hub
from gemmpick.workloads.text import HEAD_BYTES, open_bytes

_CONFIG = "config.json"
_PIPELINE = "model_index.json"  # of diffusers


class ModelSource(NamedTuple):
    values: Mapping[str, Any]  # of its config; empty where there is none
    read_tensors: Callable[[], headers.Tensors] = dict  # empty where there is no checkpoint


def config_of(values: Mapping[str, Any]) -> ModelSource:
    """As its file would read. `config.to_dict()` has tuples, enums and torch's dtypes."""
    return ModelSource(json.loads(json.dumps(values, skipkeys=True, default=str)))


def checkpoint_at(path: Path) -> ModelSource | None:
    """None for a file that only its content can tell, such as a config or a log."""
    if hub.is_id(path):
        return ModelSource(_values(hub.config_file(str(path))), partial(hub.tensors_of, str(path)))
    if path.suffix == headers.SUFFIX and path.is_file():
        is_shard = "-of-" in path.name
        files = partial(headers.files_in, path.parent) if is_shard else lambda: [path]
        config = path.with_name(_CONFIG)
        values = _values(config) if config.is_file() else {}
        return ModelSource(values, lambda: headers.tensors_in(files()))
    if not path.is_dir():
        return None
    present = [path / name for name in (_CONFIG, _PIPELINE) if (path / name).exists()]
    if not (present or any(path.glob(f"*{headers.SUFFIX}"))):
        raise InputError(f"{path} is a folder with no config.json or safetensors: name a file")
    return ModelSource(_values(present[0]) if present else {}, partial(_tensors_in, path))


def shown_path(path: Path) -> Path:
    """A folder's problems and notes name its config, if it has one."""
    return path / _CONFIG if path.is_dir() and (path / _CONFIG).is_file() else path


def config_in(head: bytes, path: Path) -> ModelSource | None:
    """If the file at `path`, which starts with `head`, is a config."""
    if (values := json_files.config_in(head, path)) is None:
        return None
    # A config of another name may lie beside another model's weights.
    return ModelSource(values, partial(_tensors_in, path.parent) if path.name == _CONFIG else dict)


def model_at(path: Path) -> ModelSource | None:
    """None for another kind of workload."""
    if source := checkpoint_at(path):
        return source
    with open_bytes(path) as stream:
        return config_in(stream.peek(HEAD_BYTES), path)


def _values(config: Path) -> dict[str, Any]:
    with open_bytes(config) as stream:
        return json_files.config_values(stream.peek(HEAD_BYTES), config)


def _tensors_in(folder: Path) -> headers.Tensors:
    return headers.tensors_in(headers.files_in(folder))
