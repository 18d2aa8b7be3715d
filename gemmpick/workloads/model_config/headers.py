"""The names, types and shapes in a checkpoint's safetensors files. No tensor's data is read."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from gemmpick.core.errors import InputError
from gemmpick.workloads.text import check_limit, errors_naming, quoted

MAX_TENSORS = 2_000_000
SUFFIX = ".safetensors"
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_DAMAGE = ValueError, KeyError, TypeError, AttributeError, RecursionError


class Tensor(NamedTuple):
    dtype: str
    shape: tuple[int, ...]


Tensors = dict[str, Tensor]


def files_in(folder: Path) -> list[Path]:
    """Those that transformers loads. Others may hold an adapter, or the same weights again."""
    whole, index = folder / f"model{SUFFIX}", folder / f"model{SUFFIX}.index.json"
    if whole.is_file():
        return [whole]
    present = sorted(
        x for x in folder.glob(f"*{SUFFIX}") if not x.name.startswith((".", "adapter"))
    )
    if present and index.is_file():
        names = _listed_in(index)
        files, total = [file for file in present if file.name in names], len(names)
    else:
        files = [file for file in present if file.match("model*-of-*")] or present
        totals = (re.search(r"-of-(\d{1,9})$", file.stem) for file in files)
        total = max((int(each[1]) for each in totals if each), default=0)
    if len(files) < total:
        raise InputError(f"the folder has {len(files)} of {total} safetensors files")
    return files


def _listed_in(index: Path) -> set[str]:
    with index.open("rb") as file:
        try:
            return set(json.loads(file.read(_MAX_HEADER_BYTES))["weight_map"].values())
        except _DAMAGE:
            raise InputError(f"{index.name} is damaged or cut off") from None


def tensors_in(files: Iterable[Path]) -> Tensors:
    tensors: Tensors = {}
    for file in files:
        tensors.update(_header(file))
        check_limit(len(tensors), MAX_TENSORS, "tensors in a checkpoint")
    return tensors


def checked(name: str, dtype: object, shape: Iterable[object]) -> Tensor:
    sizes = tuple(size for size in shape if type(size) is int and size >= 0)
    if not isinstance(dtype, str) or list(sizes) != shape:
        raise InputError(f"the safetensors header is damaged at {quoted(name)}")
    return Tensor(dtype, sizes)


def _header(path: Path) -> Iterator[tuple[str, Tensor]]:
    with errors_naming(path.name), path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > _MAX_HEADER_BYTES:
            raise InputError("this is not a safetensors file; it may be a Git LFS pointer")
        try:
            for name, entry in json.loads(file.read(length)).items():
                if name != "__metadata__":
                    yield name, checked(name, entry["dtype"], entry["shape"])
        except _DAMAGE:
            raise InputError("the safetensors header is damaged or cut off") from None
