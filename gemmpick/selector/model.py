"""A trained model as data: features, a cost model, boosted trees and a small network.

The trees predict the logarithm of a time over the cost model's estimate, and the network that of
the time over the floor. `gemmpick.selector.predictor` runs them.
"""

from __future__ import annotations

import math
from binascii import a2b_base64, b2a_base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gemmpick.core.features import Features
from gemmpick.core.steps import check_steps

LARGEST_FEATURE = 1e30  # features are cut off here, within float32
LOG_OFFSET = 0.01  # keeps the logarithm of a feature finite
MOST_DEVIATIONS = 8.0  # at which the network's inputs are cut off
LEAST_US = 1e-3
_MOST_DEPTH = 32
_ARRAY_TYPES = ("<f4", "<f8", "<u2", "<i4")


class Costs(NamedTuple):
    rates: np.ndarray  # microseconds for each term, in rows that instances and modes may share
    rows: np.ndarray  # by instance and mode
    shortlist_scales: np.ndarray  # for each instance, a factor on its estimate for the shortlist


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
    biases: list[np.ndarray]  # the first has a row for each instance, and the others one row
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
    shortlist: int  # so many of the cost model's best, and the vendor's, go to the learners
    doubt: float  # times their disagreement on a gain, this adds to the vendor's margin
    most_doubt: float  # and at most this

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
            Costs(*_arrays(data["costs"], rates=("<f4", 2), rows=("<i4", 2), shortlist_scales=_F4)),
            Forest(*_arrays(data["forest"], roots=("<i4", 2), feature=_U2, value=_F4, left=_U2)),
            None if network is None else _network(network),
            int(data["shortlist"]),
            float(data["doubt"]),
            float(data["most_doubt"]),
        )
        _check(model)
        return model


_F4, _U2 = ("<f4", 1), ("<u2", 1)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        assert value.dtype.str in _ARRAY_TYPES
        text = b2a_base64(value.tobytes(), newline=False).decode()
        return {"type": value.dtype.name, "shape": list(value.shape), "base64": text}
    if hasattr(value, "_asdict"):
        return _plain(value._asdict())
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _array(data: Mapping[str, Any], code: str, axes: int) -> np.ndarray:
    if data["type"] != np.dtype(code).name or len(data["shape"]) != axes:
        raise ValueError("an array of its model has the wrong type or shape")
    array = np.frombuffer(a2b_base64(data["base64"], strict_mode=True), code).reshape(data["shape"])
    if not np.isfinite(array).all():
        raise ValueError("a number of its model is not finite")
    return array


def _arrays(data: Mapping[str, Any], **forms: tuple[str, int]) -> list[np.ndarray]:
    return [_array(data[name], *form) for name, form in forms.items()]


def _network(data: Mapping[str, Any]) -> Network:
    centre, spread = _arrays(data, centre=_F4, spread=_F4)
    weights, biases = ([_array(x, "<f4", 2) for x in data[name]] for name in ("weights", "biases"))
    return Network(centre, spread, weights, biases, float(data["share"]))


def _check(model: Model) -> None:
    """So that no pick, in Python or in an export, reads outside an array."""
    features, (rates, rows, scales), forest = model.features, model.costs, model.forest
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
        and len(rows) == len(scales) == count
        and rows.size > 0
        and _within(rows, len(rates)),
        "trees": len(forest.feature) == len(forest.value) == nodes
        and len(forest.roots) == 2
        and forest.roots.size > 0
        and _within(forest.roots, nodes)
        and _within(forest.feature, inputs)
        and _within(np.arange(nodes) + forest.left + (forest.left > 0), nodes),
        "network": model.network is None or _fits(model.network, len(features.named), count),
        "settings": model.shortlist > 0 and math.isfinite(model.doubt + model.most_doubt),
    }
    for part, is_sound in sound.items():
        if not is_sound:
            raise ValueError(f"the {part} of its model do not fit the rest")
    forest.depth()


def _within(array: np.ndarray, stop: int) -> bool:
    return bool(((array >= 0) & (array < stop)).all())


def _fits(network: Network, inputs: int, instances: int) -> bool:
    widths = [inputs, *(weight.shape[1] for weight in network.weights)]
    heights = [instances, *[1] * (len(widths) - 2)]
    return (
        len(network.centre) == len(network.spread) == inputs
        and bool((network.spread > 0).all())
        and [weight.shape[0] for weight in network.weights] == widths[:-1]
        and [bias.shape for bias in network.biases] == list(zip(heights, widths[1:], strict=False))
        and len(widths) > 1
        and min(widths) == widths[-1] == 1
        and 0 <= network.share <= 1
    )
