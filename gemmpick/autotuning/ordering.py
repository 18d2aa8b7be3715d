"""Ordering the configs for a new key by their timings at other keys."""

import heapq
import math
from collections.abc import Mapping

from triton import Config

from gemmpick.autotuning.call import Medians
from gemmpick.core.key import Key

_NEIGHBOURS = 3
_SLOWDOWN_FOR_A_STEP = 1.1  # assumed of an untimed config, for each step from a nearby winner


def likeliest_first(
    prior: Mapping[str, Config], key: Key | None, timed: Mapping[Key, Medians]
) -> list[str]:
    """The names in `prior`. The result does not depend on the order of `timed`.

    The winners of the nearest timed keys lead. The others follow by their time at those keys or,
    where they have none, by their likeness to the nearest winner. The prior decides the rest.
    """
    order = list(prior)
    if not (neighbours := _nearest(order, key, timed) if key else []):
        return order
    winners = [min(times, key=times.__getitem__) for times in neighbours]

    def slowdown(name: str) -> float:
        for times, winner in zip(neighbours, winners, strict=True):
            if name in times:
                return times[name] / max(times[winner], 1e-9)
        return _SLOWDOWN_FOR_A_STEP ** _steps(prior[name], prior[winners[0]])

    return list(dict.fromkeys([*winners, *sorted(order, key=slowdown)]))


def _nearest(names: list[str], key: Key, timed: Mapping[Key, Medians]) -> list[Medians]:
    """The times of these configs at the nearest keys where one of them ran, nearest first."""
    here = key.coordinates
    usable = [
        other
        for other, times in timed.items()
        if other.names == key.names and any(times.get(name, math.inf) < math.inf for name in names)
    ]
    nearest = heapq.nsmallest(
        _NEIGHBOURS, usable, key=lambda other: (math.dist(here, other.coordinates), str(other))
    )
    return [{name: timed[at][name] for name in names if name in timed[at]} for at in nearest]


def _steps(config: Config, winner: Config) -> float:
    """Configs that differ only in what is not a size count as one step apart."""
    one, other = _log_sizes(config), _log_sizes(winner)
    return sum(abs(one[name] - other[name]) for name in sorted(one.keys() & other.keys())) or 1


def _log_sizes(config: Config) -> dict[str, float]:
    values = ((name, getattr(x, "value", x)) for name, x in config.all_kwargs().items())
    return {name: math.log2(max(value, 1)) for name, value in values if type(value) is int}
