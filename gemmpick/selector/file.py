"""The selector file: a card, its instances, measured winners, and a model or a decision tree."""

import json
import os
import re
import struct
from binascii import a2b_base64, b2a_base64
from collections.abc import Mapping, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, VENDOR_FAMILY, Instance
from gemmpick.core.key import Key
from gemmpick.core.legality import unknown_quantities
from gemmpick.core.problem import Problem
from gemmpick.core.steps import KEY, PROBLEM
from gemmpick.selector.stored_instances import instances_from_json, instances_to_json
from gemmpick.selector.stored_winners import (
    keyed_from_json,
    keyed_to_json,
    winners_from_json,
    winners_to_json,
)
from gemmpick.selector.tree import Tree

if TYPE_CHECKING:  # a tree is read without NumPy
    from gemmpick.selector.model import Model

FORMAT = "gemmpick-selector"
VERSION = 3
MAX_BYTES = 64 * 2**20
MAX_INSTANCES = 2**16 - 1
_ABSENT_FROM_VERSION_1: dict[str, Any] = {"measured": [], "nearest": False, "models": []}

# The long arrays, each with its `struct` type. They are stored in base64, because reading them as
# JSON numbers would add a fifth to the time of a first pick.
_ARRAY_TYPES = {
    "feature": "H", "threshold": "d", "left": "i", "right": "i", "lengths": "H", "positions": "H",
    "instances": "H",
}  # fmt: skip


class SelectorFile(NamedTuple):
    """A measured winner leads. The nearest winners follow where `nearest` is set, then the order
    of the first model that serves the problem, and then that of the tree."""

    gpu: Gpu
    instances: tuple[Instance, ...]
    tree: Tree
    # Positions in `instances`, best first. A ranking may stop early, and leaves may share one.
    rankings: Sequence[tuple[int, ...]]
    fallback: tuple[int, ...]  # every position once: the order after a leaf's ranking runs out
    about: dict[str, Any]  # where the selector came from; no pick depends on it
    measured: Mapping[Any, int] = {}  # the position of each problem's winner
    models: "tuple[Model, ...]" = ()
    nearest: bool = False
    keys: tuple[str, ...] = ()  # of an operation other than dense GEMM, whose problems are `Key`s

    @classmethod
    def plain(cls, gpu: Gpu, instances: Sequence[Instance], order: Sequence[int]) -> "SelectorFile":
        """One order for every problem, to which models or winners can be added."""
        return cls(gpu, tuple(instances), Tree(), ((),), tuple(order), {})

    @property
    def vendor(self) -> Instance | None:
        """The answer when no instance is legal: torch, or else the first of another vendor."""
        in_order = (self.instances[position] for position in self.fallback)
        vendors = (each for each in in_order if each.family == VENDOR_FAMILY)
        return min(vendors, key=lambda each: each != VENDOR, default=None)

    def keys_by_kind(self) -> dict[tuple[str, str], Key]:
        """A key of each kind that was timed. There are none for dense GEMM."""
        if not self.keys:
            return {}
        kinds = {kind for each in self.instances for kind in each.legality.kinds or ()}
        found = {kind: _key_of_kind(kind, self.keys) for kind in kinds}
        return found | {key.kind: key for key in self.measured}

    def default_words(self) -> dict[str, str]:
        """The categories that were the same in every timing, which a caller may leave out."""
        examples = self.measured or self.keys_by_kind().values()
        columns = map(set, zip(*(key.values for key in examples), strict=True))
        return {
            name: value
            for name, (value, *others) in zip(self.keys, columns, strict=False)
            if isinstance(value, str) and not others
        }

    def to_json(self) -> str:
        if len(self.instances) > MAX_INSTANCES:
            raise InputError(f"a selector holds at most {MAX_INSTANCES} instances")
        if self.keys and not (self.measured or self.keys_by_kind()):
            raise ValueError("a selector with keys needs a winner, or an instance with kinds")
        rankings = {"lengths": list(map(len, self.rankings)), "positions": [*chain(*self.rankings)]}
        # The card comes first, so that `read_gpu` need not read the rest.
        data = {
            "format": FORMAT,
            "version": VERSION,
            "gpu": self.gpu._asdict(),
            "about": json.loads(json.dumps(self.about, sort_keys=True)),
            "instances": instances_to_json(self.instances),
            "tree": _packed(self.tree._asdict()),
            "rankings": _packed(rankings),
            "fallback": self.fallback,
            "measured": (keyed_to_json if self.keys else winners_to_json)(self.measured),
            "nearest": self.nearest,
            "models": [_model_to_json(model, self.instances) for model in self.models],
            "keys": self.keys,
        }
        return json.dumps(data, separators=(",", ":"), allow_nan=False) + "\n"

    def digest(self) -> str:
        """Names the selector in the tags of its run, and in a selector that starts from it."""
        import hashlib  # which a pick does not need

        return hashlib.sha256(self.to_json().encode()).hexdigest()

    @classmethod
    def from_json(cls, text: str | bytes) -> "SelectorFile":
        """Raises InputError, naming the cause, on anything but a sound selector."""
        data = _parsed(text)
        if data["version"] == 1:
            data |= _ABSENT_FROM_VERSION_1
        try:
            gpu, keys = _gpu(data["gpu"]), tuple(map(str, data.get("keys", ())))
            instances = instances_from_json(data["instances"])
            _check_instances(instances, data["fallback"])
            file = cls(
                gpu,
                instances,
                _tree(data["tree"], data["version"]),
                _rankings(data["rankings"], len(instances)),
                tuple(data["fallback"]),
                dict(data["about"]),
                keyed_from_json(data["measured"], keys, len(instances))
                if keys
                else winners_from_json(data["measured"], len(instances)),
                tuple(_model(model, instances) for model in data["models"]),
                bool(data["nearest"]),
                keys,
            )
            file.tree.check(len(file.rankings))
            _check_keys(file)
        except KeyError as error:
            raise InputError(f"the selector is damaged: it has no {error}") from None
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"the selector is damaged: {error}") from None
        return file


def require_dense(file: SelectorFile) -> None:
    if file.keys:
        raise InputError(
            f"this needs a selector for dense GEMM, and that one has the keys "
            f"{', '.join(file.keys)}: pick with it by `selector.load(path).pick_for(...)`"
        )


def read(path: str | os.PathLike[str]) -> SelectorFile:
    with open(path, "rb") as stream:  # noqa: PTH123 (importing pathlib would slow the first pick)
        text = stream.read(MAX_BYTES + 1)
    try:
        if len(text) > MAX_BYTES:
            raise InputError(f"a selector file is at most {MAX_BYTES >> 20} MiB")
        return SelectorFile.from_json(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_gpu(path: str | os.PathLike[str]) -> Gpu:
    """The card that a selector is for, from the first bytes of its file."""
    with open(path, "rb") as stream:  # noqa: PTH123
        head = stream.read(1024)
    try:
        return _gpu(json.loads(head[: head.index(b"}")] + b"}}")["gpu"])
    except (KeyError, TypeError, ValueError):
        return read(path).gpu


def _key_of_kind(kind: tuple[str, str], keys: tuple[str, ...]) -> Key:
    """With the words that the kind spells, and 1 for each number."""
    _, *parts = re.split(f" ({'|'.join(map(re.escape, keys))})=", f" {kind[1]}")
    words = dict(zip(parts[::2], parts[1::2], strict=True))
    return Key(keys, tuple(words.get(name, 1) for name in keys))


def _packed(fields: Mapping[str, Any]) -> dict[str, Any]:
    def text(code: str, values: Sequence[float]) -> str:
        return b2a_base64(struct.pack(f"<{len(values)}{code}", *values), newline=False).decode()

    return {n: text(_ARRAY_TYPES[n], x) if n in _ARRAY_TYPES else x for n, x in fields.items()}


def _unpacked(arrays: dict[str, Any], name: str) -> tuple[Any, ...]:
    text, code = arrays[name], _ARRAY_TYPES[name]
    try:
        raw = a2b_base64(text, strict_mode=True)
        return struct.unpack(f"<{len(raw) // struct.calcsize(code)}{code}", raw)
    except (TypeError, ValueError, struct.error):
        raise ValueError(f"{name!r} is not an array in base64") from None


def _tree(data: dict[str, Any], version: int) -> Tree:
    splits = [_unpacked(data, name) for name in Tree._fields[:4]]
    names = tuple(map(str, data["names"]))
    if version < 3:
        return Tree.of_dense(*splits, names=names)
    return Tree._make([*splits, names, tuple(data["places"]), tuple(map(tuple, data["steps"]))])


def _model_to_json(model: "Model", instances: Sequence[Instance]) -> dict[str, Any]:
    position_of = {instance.name: position for position, instance in enumerate(instances)}
    return model.to_json() | _packed({"instances": [position_of[x] for x in model.instances]})


def _model(data: dict[str, Any], instances: Sequence[Instance]) -> "Model":
    from gemmpick.selector.model import Model

    names = {position: instance.name for position, instance in enumerate(instances)}
    if isinstance(data["instances"], str):  # version 2 has their names
        data = data | {"instances": list(map(names.get, _unpacked(data, "instances")))}
    if not set(data["instances"]) <= set(names.values()):
        raise ValueError("its model knows an instance that is not there")
    return Model.from_json(data)


def _rankings(data: dict[str, Any], instances: int) -> tuple[tuple[int, ...], ...]:
    lengths, positions = _unpacked(data, "lengths"), _unpacked(data, "positions")
    if not lengths or sum(lengths) != len(positions):
        raise ValueError("a ranking is missing")
    if max(set(positions), default=0) >= instances:
        raise ValueError("a ranking holds an instance that is not there")
    left = iter(positions)
    return tuple([tuple(islice(left, length)) for length in lengths])


def _parsed(text: str | bytes) -> dict[str, Any]:
    if not text.strip():
        raise InputError("the selector file is empty")
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the file is cut off, or is not a selector's JSON ({error})") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise InputError("this is not a selector file: `gemmpick train` writes one")
    version = data.get("version")
    if type(version) is not int or version < 1:
        raise InputError(f"the selector is damaged: its format version is {version!r}")
    if version > VERSION:
        raise InputError(
            f"the selector has format version {version}, and this release reads up to {VERSION}: "
            "upgrade gemmpick"
        )
    return data


def _gpu(data: dict[str, Any]) -> Gpu:
    gpu = Gpu(*(data[field] for field in Gpu._fields))
    counted = _within(gpu[1:6], 0, 2**53) and 0 < gpu.sms < 2**31
    if not (isinstance(gpu.name, str) and counted and set(map(type, gpu[6:])) <= {int, float}):
        raise ValueError(f"{gpu} is not a card")
    return gpu


def _within(values: Sequence[Any], least: int, stop: int) -> bool:
    return all(type(value) is int and least <= value < stop for value in values)


def _check_instances(instances: Sequence[Instance], fallback: Sequence[Any]) -> None:
    count = len(instances)
    if not count or len({instance.name for instance in instances}) != count:
        raise ValueError("it must have instances, each with a name of its own")
    if not _within(fallback, 0, count) or sorted(fallback) != list(range(count)):
        raise ValueError("the fallback order must hold every instance once")


def _check_keys(file: SelectorFile) -> None:
    """Steps and bounds may read only what the file's problems have."""
    keys = file.keys
    examples = (file.measured or file.keys_by_kind().values()) if keys else ()
    if list(keys) != sorted(set(keys)) or (keys and not examples):
        raise ValueError("its keys must be in order, and have winners or kinds")
    for source, name, *_ in chain(file.tree.steps, *(x.features.steps for x in file.models)):
        if (source == KEY and name not in keys) or (source == PROBLEM and keys):
            raise ValueError(f"a feature reads {name!r}, which is not among its keys")
    for name in chain(*(model.ranges for model in file.models)):
        if name not in (keys or Problem(1, 1, 1).sizes_by_name):
            raise ValueError(f"its model has a range of {name!r}, which is no size of its problems")
    if unknown := unknown_quantities((each.legality for each in file.instances), examples):
        raise ValueError(f"a bound on the unknown quantity {unknown[0]!r}")
