"""A cost model for each instance: a fixed time, plus so much for each wave, step and byte.

Non-negative rates are fitted to the timings. They carry over to unseen sizes far better than
trees do, and leave XGBoost to learn what they miss.
"""

import numpy as np
from scipy.ndimage import value_indices
from scipy.optimize import nnls
from threadpoolctl import threadpool_limits

from gemmpick.core.features import MODES, Features
from gemmpick.core.gpu import Gpu
from gemmpick.models.timings import Timings, is_vendor
from gemmpick.selector.model import LARGEST_FEATURE, Costs
from gemmpick.selector.predictor import FeatureMaker

_FEWEST_ROWS = 10
_MOST_POOLED_ROWS = 5000
_RIDGE = 0.02


def fit_costs(features: Features, timings: Timings, gpu: Gpu) -> Costs:
    """An instance with few timings in a mode starts from the rates of all instances there."""
    chunks = FeatureMaker(features).of_many(timings.problems, gpu, timings.timed)
    parts = [(pairs.terms.T.astype("f"), pairs.mode.astype(int)) for pairs in chunks]
    terms, mode = map(np.concatenate, zip(*parts, strict=True))
    instance_at, times = np.nonzero(timings.timed)[1], timings.time_us[timings.timed]
    weights = np.sqrt(0.05 + timings.efficiency[timings.timed] ** 2)
    vendor = is_vendor(timings.instances)

    def fitted(at: np.ndarray) -> np.ndarray:
        return _rates(terms[at] / times[at, None], weights[at])

    def pooled(at: np.ndarray) -> np.ndarray:
        return fitted(at[:: -(-len(at) // _MOST_POOLED_ROWS)])

    with threadpool_limits(1, "blas"):
        rates = [pooled(np.arange(len(times)))]
        shared = np.zeros((2, MODES), np.int32)  # a vendor's modes are not the others'
        for group, (at,) in sorted(value_indices(vendor[instance_at] * MODES + mode).items()):
            if len(at) >= _FEWEST_ROWS:
                shared.flat[group] = len(rates)
                rates.append(pooled(at))
        rows = shared[vendor.astype(int)]
        for group, (at,) in sorted(value_indices(instance_at * MODES + mode).items()):
            common = rates[rows.flat[group]]
            scale = np.median(times[at] / np.maximum(terms[at] @ common, 1e-30))
            rows.flat[group] = len(rates)
            rates.append(fitted(at) if len(at) >= _FEWEST_ROWS else common * scale)
    return Costs(np.minimum(rates, LARGEST_FEATURE).astype("f"), rows, np.ones(len(rows), "f"))


def _rates(relative_terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Least squares of the relative error."""
    system = relative_terms * weights[:, None]
    scale = np.maximum(system.max(axis=0), 1e-12)
    system = np.vstack([system / scale, _RIDGE * np.eye(len(scale))])
    target = np.concatenate([weights, np.zeros(len(scale))])
    return nnls(system, target, maxiter=10_000)[0] / scale
