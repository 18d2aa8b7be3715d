"""The selector file: a card, its instances, measured winners, and a model or a decision tree."""

import json
import math
import os
import struct
from binascii import a2b_base64, b2a_base64
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.legality import unknown_quantities
from gemmpick.core.problem import Problem
from gemmpick.selector.features import NAMES
from gemmpick.selector.measured import (
    keyed_from_json,
    keyed_to_json,
    winners_from_json,
    winners_to_json,
)

TYPE_CHECKING = False  # a tree is read with neither typing nor NumPy
if TYPE_CHECKING:
    from gemmpick.selector.model import Model

FORMAT = "gemmpick-selector"
VERSION = 2
MAX_BYTES = 64 * 2**20
MAX_INSTANCES = 2**16 - 1

# The long arrays, each with its `struct` type. They are stored in base64, because reading them as
# JSON numbers would add a fifth to the time of a first pick.
_ARRAY_TYPES = {
    "feature": "H", "threshold": "d", "left": "i", "right": "i", "lengths": "H", "positions": "H",
}  # fmt: skip


class Tree(NamedTuple):
    """The splits of a binary tree, one entry each; the root is split 0.

    Split `i` goes to `left[i]` when the feature `names[feature[i]]` is at most `threshold[i]`, and
    otherwise to `right[i]`. A child `c >= 0` is a later split (`c > i`, so every walk ends). A
    child `c < 0` is a leaf, whose ranking is number `~c`. With no splits, ranking 0 holds always.
    """

    feature: tuple[int, ...] = ()
    threshold: tuple[float, ...] = ()
    left: tuple[int, ...] = ()
    right: tuple[int, ...] = ()
    names: tuple[str, ...] = NAMES

    @classmethod
    def of_dense(cls, *splits: Any, names: tuple[str, ...]) -> "Tree":
        return cls(*splits, names)


class _Rankings(Sequence[tuple[int, ...]]):
    """Cut from their array as they are asked for: cutting them all would slow the first pick."""

    def __init__(self, lengths: Sequence[int], positions: tuple[int, ...]) -> None:
        self._lengths, self._positions = lengths, positions
        self._ends = list(accumulate(lengths))

    def __len__(self) -> int:
        return len(self._lengths)

    def __getitem__(self, number: Any) -> Any:
        end = self._ends[number]
        return self._positions[end - self._lengths[number] : end]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)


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
    measured: Mapping[Problem, int] = {}  # the position of each winner
    models: "tuple[Model, ...]" = ()
    nearest: bool = False
    keys: tuple[str, ...] = ()  # of an operation other than dense GEMM, whose problems are `Key`s

    @classmethod
    def plain(cls, gpu: Gpu, instances: Sequence[Instance], order: Sequence[int]) -> "SelectorFile":
        """One order for every problem, to which models or winners can be added."""
        return cls(gpu, tuple(instances), Tree(), ((),), tuple(order), {})

    def to_json(self) -> str:
        if len(self.instances) > MAX_INSTANCES:
            raise InputError(f"a selector holds at most {MAX_INSTANCES} instances")
        if self.keys and not self.measured:
            raise ValueError("a selector with keys needs a winner, from which it knows their kinds")
        *splits, names = _without_unused_names(self.tree)
        lengths, positions = list(map(len, self.rankings)), list(chain(*self.rankings))
        # The card comes first, so that `read_gpu` need not read the rest.
        data: dict[str, Any] = {
            "format": FORMAT,
            "version": 1,  # a tree alone still opens in releases that know no other
            "gpu": self.gpu._asdict(),
            "about": json.loads(json.dumps(self.about, sort_keys=True)),
            "instances": [instance.to_json() for instance in self.instances],
            "tree": _packed(**dict(zip(Tree._fields, splits, strict=False))) | {"names": names},
            "rankings": _packed(lengths=lengths, positions=positions),
            "fallback": self.fallback,
        }
        if self.measured or self.models:
            data |= {
                "version": VERSION,
                "measured": (keyed_to_json if self.keys else winners_to_json)(self.measured),
                "nearest": self.nearest,
                "models": [model.to_json() for model in self.models],
            }
        if self.keys:
            data["keys"] = self.keys
        return json.dumps(data, separators=(",", ":"), allow_nan=False) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes) -> "SelectorFile":
        """Raises InputError, naming the cause, on anything but a sound selector."""
        data = _parsed(text)
        try:
            gpu = _gpu(data["gpu"])
            instances = tuple(map(Instance.from_json, data["instances"]))
            _check_instances(instances, data["fallback"])
            file = cls(
                gpu,
                instances,
                _tree(data["tree"]),
                _rankings(data["rankings"], len(instances)),
                tuple(data["fallback"]),
                dict(data["about"]),
            )
            _check_tree(file.tree, len(file.rankings))
            if data["version"] > 1:
                keys = tuple(map(str, data.get("keys", ())))
                file = file._replace(
                    keys=keys,
                    measured=keyed_from_json(data["measured"], keys, len(instances))
                    if keys
                    else winners_from_json(data["measured"], len(instances)),
                    models=tuple(_model(model, instances, keys) for model in data["models"]),
                    nearest=bool(data["nearest"]),
                )
            legalities = (instance.legality for instance in instances)
            if unknown := unknown_quantities(legalities, file.measured if file.keys else ()):
                raise ValueError(f"a bound on the unknown quantity {unknown[0]!r}")
        except KeyError as error:
            raise InputError(f"the selector is damaged: it has no {error}") from None
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"the selector is damaged: {error}") from None
        if unknown := [name for name in file.tree.names if name not in NAMES]:
            raise InputError(f"the selector uses the feature {unknown[0]!r}: upgrade gemmpick")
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


def _without_unused_names(tree: Tree) -> Tree:
    """A file that names only what it uses opens in more releases."""
    used = {old: new for new, old in enumerate(sorted(set(tree.feature)))}
    return tree._replace(
        feature=tuple(used[old] for old in tree.feature),
        names=tuple(tree.names[old] for old in used),
    )


def _packed(**arrays: Sequence[float]) -> dict[str, Any]:
    def text(code: str, values: Sequence[float]) -> str:
        return b2a_base64(struct.pack(f"<{len(values)}{code}", *values), newline=False).decode()

    return {name: text(_ARRAY_TYPES[name], values) for name, values in arrays.items()}


def _unpacked(arrays: dict[str, Any], name: str) -> tuple[Any, ...]:
    text, code = arrays[name], _ARRAY_TYPES[name]
    try:
        raw = a2b_base64(text, strict_mode=True)
        return struct.unpack(f"<{len(raw) // struct.calcsize(code)}{code}", raw)
    except (TypeError, ValueError, struct.error):
        raise ValueError(f"{name!r} is not an array in base64") from None


def _tree(data: dict[str, Any]) -> Tree:
    feature, threshold, left, right = (_unpacked(data, name) for name in Tree._fields[:4])
    return Tree(feature, threshold, left, right, tuple(data["names"]))


def _model(data: dict[str, Any], instances: Sequence[Instance], keys: Sequence[str]) -> "Model":
    from gemmpick.selector.model import Model

    model = Model.from_json(data)
    if not set(model.instances) <= {instance.name for instance in instances}:
        raise ValueError("its model knows an instance that is not there")
    for source, name, *_ in model.features.steps:
        if (source == "key" and name not in keys) or (source == "problem" and keys):
            raise ValueError(f"its model reads {name!r}, which is not among its keys")
    return model


def _rankings(data: dict[str, Any], instances: int) -> _Rankings:
    lengths, positions = _unpacked(data, "lengths"), _unpacked(data, "positions")
    if not lengths or sum(lengths) != len(positions):
        raise ValueError("a ranking is missing")
    if max(set(positions), default=0) >= instances:
        raise ValueError("a ranking holds an instance that is not there")
    return _Rankings(lengths, positions)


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
    for instance in instances:
        for name, value in instance.settings:
            finite = type(value) is float and math.isfinite(value)
            if not (finite or isinstance(value, (int, str))):
                raise ValueError(f"parameter {name!r} of {instance.name!r} is {value!r}")
    if not _within(fallback, 0, count) or sorted(fallback) != list(range(count)):
        raise ValueError("the fallback order must hold every instance once")


def _check_tree(tree: Tree, rankings: int) -> None:
    splits = len(tree.feature)
    if not splits == len(tree.threshold) == len(tree.left) == len(tree.right):
        raise ValueError("the tree's arrays differ in length")
    if max(set(tree.feature), default=-1) >= len(tree.names):
        raise ValueError("a split is on a feature that has no name")
    if not all(map(math.isfinite, tree.threshold)):
        raise ValueError("a threshold is not finite")
    first_leaf = -rankings
    for children in (tree.left, tree.right):
        for split, child in enumerate(children):
            if not (split < child < splits or first_leaf <= child < 0):
                place = "back to an earlier one" if 0 <= child <= split else "outside the tree"
                raise ValueError(f"a split leads {place}")
