"""A trained model as data: features, a cost model, boosted trees and a small network.

The trees predict the logarithm of a time over the cost model's estimate, and the network that of
the time over the floor. `gemmpick.selector.predictor` runs them.
"""

from __future__ import annotations

import math
import zlib
from binascii import a2b_base64, b2a_base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gemmpick.core.features import Features
from gemmpick.core.steps import check_steps
from gemmpick.selector.ranges import Ranges, ranges_from_json

LARGEST_FEATURE = 1e30  # features are cut off here, within float32
LOG_OFFSET = 0.01  # keeps the logarithm of a feature finite
MOST_DEVIATIONS = 8.0  # at which the network's inputs are cut off
LEAST_US = 1e-3
_MOST_DEPTH = 32
_MOST_ARRAY_BYTES = 2**27
_ARRAY_TYPES = ("<f4", "<f8", "<u2", "<i4")


class Costs(NamedTuple):
    """A group is one instance that was timed often, or a large family, known by its parameters."""

    rates: np.ndarray  # microseconds for each term, in rows that groups and modes may share
    rows: np.ndarray  # by group and mode
    shortlist_scales: np.ndarray  # for each instance, a factor on its estimate for the shortlist
    groups: np.ndarray  # for each instance

    @property
    def is_pooled(self) -> np.ndarray:
        """For each instance, whether it shares its group."""
        return np.bincount(self.groups)[self.groups] > 1


class Shortlist(NamedTuple):
    """How many of a problem's instances the trees and the network predict, beside the vendor.

    Shared rates estimate less well than an instance's own, so the first trees screen more of them.
    """

    own: int = 10  # the cost model's best of those with their own rates
    screened: int = 96  # its best of the pooled ones
    screening_trees: int = 40
    pooled: int = 16  # the best of those, by these trees

    @classmethod
    def of_all(cls, count: int) -> Shortlist:
        """So many of each kind, with no screening."""
        return cls(count, count, 0, count)


class Forest(NamedTuple):
    """Node `i` is a leaf worth `value[i]` where `left[i]` is 0. Otherwise the walk goes on to
    `i + left[i]` if input `feature[i]` is under `value[i]`, and else to the node after that."""

    roots: np.ndarray  # a row of trees for other instances, and one for the vendor
    feature: np.ndarray
    value: np.ndarray
    left: np.ndarray

    def depth(self) -> int:
        nodes = self.roots.ravel()
        for depth in range(_MOST_DEPTH + 1):
            nodes = nodes[self.left[nodes] > 0]
            if not len(nodes):
                return depth
            reached = np.zeros(len(self.left), bool)
            reached[nodes + self.left[nodes]] = reached[nodes + self.left[nodes] + 1] = True
            nodes = np.flatnonzero(reached)
        raise ValueError(f"a tree of its model is deeper than {_MOST_DEPTH}")


class Network(NamedTuple):
    """A perceptron over the standardised logarithms of the named features, with ReLU layers."""

    centre: np.ndarray
    spread: np.ndarray
    weights: list[np.ndarray]
    biases: list[np.ndarray]  # the first has a row for each group, and the others one row
    share: float  # its weight beside the trees


@dataclass(frozen=True, eq=False)
class Model:
    card: str  # whose times it predicts
    kinds: tuple[tuple[str, str], ...]  # the layouts and dtypes that it serves
    instances: tuple[str, ...]
    features: Features
    costs: Costs
    forest: Forest
    network: Network | None
    shortlist: Shortlist
    doubt: float  # times their disagreement on a gain, this adds to the vendor's margin
    most_doubt: float  # and at most this
    knows_baselines: bool = False  # it has learnt from the kernels that the vendor ran
    ranges: Ranges = field(default_factory=dict)  # with none, no problem is far
    far_margin: float = 0.0  # adds to the vendor's margin, for each doubling that a problem is far

    @property
    def input_names(self) -> list[str]:
        """Of the trees, which also see the cost model's answer."""
        shares = (f"{part}_share" for part in self.features.terms)
        return [*self.features.named, "estimate", "best_estimate", "over_best_estimate", *shares]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self.to_json() == other.to_json()

    def to_json(self) -> dict[str, Any]:
        return _plain(vars(self))

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Model:
        """Raises KeyError, TypeError or ValueError on anything that could not be run."""
        given, network = data["features"], data["network"]
        features = Features(
            tuple(map(tuple, given["steps"])),
            {name: _array(each, "<f8", 1) for name, each in dict(given["parameters"]).items()},
            dict(given["named"]),
            {part: list(places) for part, places in dict(given["terms"]).items()},
            *(given[name] for name in ("mode", "floor", "margin")),
        )
        model = cls(
            str(data["card"]),
            tuple((str(layout), str(dtype)) for layout, dtype in data["kinds"]),
            tuple(map(str, data["instances"])),
            features,
            _costs(data["costs"]),
            Forest(*_arrays(data["forest"], roots=("<i4", 2), feature=_U2, value=_F4, left=_U2)),
            None if network is None else _network(network),
            _shortlist(data["shortlist"]),
            float(data["doubt"]),
            float(data["most_doubt"]),
            bool(data.get("knows_baselines")),
            ranges_from_json(data.get("ranges", {})),
            float(data.get("far_margin", 0)),
        )
        _check(model)
        return model


_F4, _U2 = ("<f4", 1), ("<u2", 1)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        assert value.dtype.str in _ARRAY_TYPES
        text = b2a_base64(zlib.compress(value.tobytes(), 9), newline=False).decode()
        return {"type": value.dtype.name, "shape": list(value.shape), "deflated": text}
    if hasattr(value, "_asdict"):
        return _plain(value._asdict())
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _array(data: Mapping[str, Any], code: str, axes: int) -> np.ndarray:
    if data["type"] != np.dtype(code).name or len(data["shape"]) != axes:
        raise ValueError("an array of its model has the wrong type or shape")
    array = np.frombuffer(_bytes(data), code).reshape(data["shape"])
    if not np.isfinite(array).all():
        raise ValueError("a number of its model is not finite")
    return array


def _bytes(data: Mapping[str, Any]) -> bytes:
    if "base64" in data:  # version 2
        return a2b_base64(data["base64"], strict_mode=True)
    deflated = a2b_base64(data["deflated"], strict_mode=True)
    try:
        return zlib.decompressobj().decompress(deflated, _MOST_ARRAY_BYTES)
    except zlib.error as error:
        raise ValueError(f"an array of its model cannot be unpacked: {error}") from None


def _costs(data: Mapping[str, Any]) -> Costs:
    """In version 2, each instance is a group."""
    rates, rows, scales = _arrays(data, rates=("<f4", 2), rows=("<i4", 2), shortlist_scales=_F4)
    groups = _array(data["groups"], *_U2) if "groups" in data else np.arange(len(rows), dtype="<u2")
    return Costs(rates, rows, scales, groups)


def _shortlist(data: int | Mapping[str, int]) -> Shortlist:
    """In version 2, it is one number."""
    if isinstance(data, Mapping):
        return Shortlist(*(int(data[name]) for name in Shortlist._fields))
    return Shortlist(int(data))


def _arrays(data: Mapping[str, Any], **forms: tuple[str, int]) -> list[np.ndarray]:
    return [_array(data[name], *form) for name, form in forms.items()]


def _network(data: Mapping[str, Any]) -> Network:
    centre, spread = _arrays(data, centre=_F4, spread=_F4)
    weights, biases = ([_array(x, "<f4", 2) for x in data[name]] for name in ("weights", "biases"))
    return Network(centre, spread, weights, biases, float(data["share"]))


def _check(model: Model) -> None:
    """So that no pick, in Python or in an export, reads outside an array."""
    features, (rates, rows, scales, groups), forest = model.features, model.costs, model.forest
    count, inputs, nodes = len(model.instances), len(model.input_names), len(forest.left)
    terms = [place for places in features.terms.values() for place in places]
    places = [*features.named.values(), *terms, features.mode, features.floor, features.margin]
    check_steps(features.steps, features.parameters)
    sound = {
        "instances": len(set(model.instances)) == count > 0,
        "features": all(type(at) is int and 0 <= at < len(features.steps) for at in places)
        and all(features.terms.values())
        and all(len(column) == count for column in features.parameters.values()),
        "costs": rates.shape[1] == len(terms) > 0
        and len(groups) == len(scales) == count
        and _within(groups, len(rows))
        and rows.size > 0
        and _within(rows, len(rates)),
        "trees": len(forest.feature) == len(forest.value) == nodes
        and len(forest.roots) == 2
        and forest.roots.size > 0
        and _within(forest.roots, nodes)
        and _within(forest.feature, inputs)
        and _within(np.arange(nodes) + forest.left + (forest.left > 0), nodes),
        "network": model.network is None or _fits(model.network, len(features.named), len(rows)),
        "settings": min(model.shortlist) > 0
        and math.isfinite(model.doubt + model.most_doubt + model.far_margin),
    }
    for part, is_sound in sound.items():
        if not is_sound:
            raise ValueError(f"the {part} of its model do not fit the rest")
    forest.depth()


def _within(array: np.ndarray, stop: int) -> bool:
    return bool(((array >= 0) & (array < stop)).all())


def _fits(network: Network, inputs: int, groups: int) -> bool:
    widths = [inputs, *(weight.shape[1] for weight in network.weights)]
    heights = [groups, *[1] * (len(widths) - 2)]
    return (
        len(network.centre) == len(network.spread) == inputs
        and bool((network.spread > 0).all())
        and [weight.shape[0] for weight in network.weights] == widths[:-1]
        and [bias.shape for bias in network.biases] == list(zip(heights, widths[1:], strict=False))
        and len(widths) > 1
        and min(widths) == widths[-1] == 1
        and 0 <= network.share <= 1
    )
