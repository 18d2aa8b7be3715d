"""The sizes that a model was trained on, and how far a problem is from them."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from gemmpick.core.formulas import Formula, least, most

# For each size by name, the least and the greatest value of each run of similar values.
Ranges = Mapping[str, tuple[tuple[float, float], ...]]

_FAR = 2  # a size is far if it is at least this factor from all that were trained on
_FACTORS = tuple(_FAR * 2**doubling for doubling in range(8))
_MOST_SIZES, _MOST_RUNS = 64, 32


def ranges_of(problems: Iterable[Any], earlier: Ranges | None = None) -> Ranges:
    """A size under 1 counts as 1. A gap splits a run only if it has room for a far value."""
    runs = {name: set(own) for name, own in (earlier or {}).items()}
    for problem in problems:
        for name, size in problem.sizes_by_name.items():
            runs.setdefault(name, set()).add((float(max(size, 1)),) * 2)
    return {name: _joined(sorted(runs[name])) for name in islice(sorted(runs), _MOST_SIZES)}


def _joined(runs: Sequence[tuple[float, float]]) -> tuple[tuple[float, float], ...]:
    joined = [runs[0]]
    for low, high in runs:
        if low < _FAR**2 * joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], high)
        else:
            joined.append((low, high))
    return tuple(joined)


def far_sizes(ranges: Ranges, problem: Any) -> dict[str, float]:
    """For each size of the problem that is far, the nearest value that was trained on."""
    nearest = _nearest(ranges, problem)
    return {name: value for name, (factor, value) in nearest.items() if factor >= _FAR}


def doublings(ranges: Ranges, problem: Any) -> int:
    """How far the farthest size is. 0 for a problem that is not far."""
    farthest, _ = max(_nearest(ranges, problem).values(), default=(1, 1))
    return sum(farthest >= factor for factor in _FACTORS)


def doublings_formula(ranges: Ranges, source: str) -> Formula:
    """`doublings`, for the exports."""

    def factor_of(name: str) -> Formula:
        size = most(Formula(source, name), 1)
        return least(*(most(low / size, size / high) for low, high in ranges[name]))

    farthest = most(1, *map(factor_of, ranges))
    return len(_FACTORS) - sum((farthest < factor for factor in _FACTORS), most(0))


def _nearest(ranges: Ranges, problem: Any) -> dict[str, tuple[float, float]]:
    """For each size, the factor by which it is outside the nearest run, and that run's end."""
    sizes = problem.sizes_by_name
    return {
        name: min(max((low / size, low), (size / high, high)) for low, high in runs)
        for name, runs in ranges.items()
        for size in [max(sizes.get(name, 1), 1)]
    }


def ranges_from_json(data: Any) -> Ranges:
    """Raises TypeError or ValueError on anything that `ranges_of` could not have given."""
    ranges = {
        str(name): tuple((float(low), float(high)) for low, high in runs)
        for name, runs in dict(data).items()
    }
    if len(ranges) > _MOST_SIZES or not all(
        0 < len(runs) <= _MOST_RUNS and all(1 <= low <= high <= 2**53 for low, high in runs)
        for runs in ranges.values()
    ):
        raise ValueError("the ranges of its model are not ranges of sizes")
    return ranges
