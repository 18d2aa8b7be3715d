"""The cost model: a fixed time, plus so much for each wave, step and byte.

Non-negative rates are fitted to the timings. They carry over to unseen sizes far better than
trees do, and leave XGBoost to learn what they miss.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.ndimage import value_indices
from scipy.optimize import nnls
from threadpoolctl import threadpool_limits

from gemmpick.core.features import MODES, Features
from gemmpick.core.instance import LARGE_FAMILY, Instance
from gemmpick.models.timings import CardTimings
from gemmpick.selector.model import LARGEST_FEATURE, Costs
from gemmpick.selector.pairs import FeatureMaker

_FEWEST_ROWS = 10
_MOST_ROWS = 20_000  # of one fit
_RIDGE = 0.02


def groups_of(instances: Sequence[Instance]) -> np.ndarray:
    """Instances of a large family that have the same parameters share a group.

    Each of them is timed seldom or never, so it is known by the values of those parameters alone.
    """
    sizes = Counter(instance.family for instance in instances)
    numbers: dict[object, int] = {}
    keys = (
        (x.family, frozenset(x.params)) if x.settings and sizes[x.family] > LARGE_FAMILY else x.name
        for x in instances
    )
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], "<u2")


def fit_costs(cards: Sequence[tuple[Features, CardTimings]]) -> Costs:
    """A group with few timings in a mode starts from the rates of all groups there."""
    instances, parts = cards[0][1].timings.instances, []
    for features, (timings, gpu) in cards:
        maker, timed = FeatureMaker(features, instances), timings.marking(timings.timed)
        for first, pairs in maker.of_many(timings.problems, gpu, timed, timings.baselines):
            counts, mode, _ = maker.terms(pairs)
            at = timings.row_of(first + pairs.problem_at, pairs.instance_at)
            measured = timings.time_us[at], np.sqrt(0.05 + timings.efficiency[at] ** 2)
            parts.append((counts.T.astype("f"), mode.astype(int), pairs.modelled_at, *measured))
    terms, mode, modelled_at, times, weights = map(np.concatenate, zip(*parts, strict=True))
    groups = groups_of(instances)
    is_vendor = np.zeros(int(groups.max()) + 1, int)
    is_vendor[groups] = maker.is_vendor
    group_at = groups[modelled_at].astype(int)

    def fitted(at: np.ndarray) -> np.ndarray:
        at = at[:: -(-len(at) // _MOST_ROWS)]
        return _rates(terms[at] / times[at, None], weights[at])

    with threadpool_limits(1, "blas"):
        rates = [fitted(np.arange(len(times)))]
        shared = np.zeros((2, MODES), np.int32)  # a vendor's modes are not the others'
        for place, (at,) in sorted(value_indices(is_vendor[group_at] * MODES + mode).items()):
            if len(at) >= _FEWEST_ROWS:
                shared.flat[place] = len(rates)
                rates.append(fitted(at))
        rows = shared[is_vendor]
        for place, (at,) in sorted(value_indices(group_at * MODES + mode).items()):
            common = rates[rows.flat[place]]
            scale = np.median(times[at] / np.maximum(terms[at] @ common, 1e-30))
            rows.flat[place] = len(rates)
            rates.append(fitted(at) if len(at) >= _FEWEST_ROWS else common * scale)
    scales = np.ones(len(groups), "f")
    return Costs(np.minimum(rates, LARGEST_FEATURE).astype("f"), rows, scales, groups)


def _rates(relative_terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Least squares of the relative error."""
    system = relative_terms * weights[:, None]
    scale = np.maximum(system.max(axis=0), 1e-12)
    system = np.vstack([system / scale, _RIDGE * np.eye(len(scale))])
    target = np.concatenate([weights, np.zeros(len(scale))])
    return nnls(system, target, maxiter=10_000)[0] / scale
