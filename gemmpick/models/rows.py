"""The pairs of a problem and an instance that XGBoost and the network learn from."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gemmpick.core.gpu import Gpu
from gemmpick.models.timings import Timings, is_vendor, legal_pairs
from gemmpick.selector.predictor import Predictor, grouped, places

_VENDOR_WEIGHT = 2.0  # every pick is compared with the vendor, which has one row to a problem
_FAILURE = 3.0  # a failure is learnt as so many times the best time


class TrainingRows(NamedTuple):
    """In order of problem."""

    problem_at: np.ndarray
    instance_at: np.ndarray
    inputs: np.ndarray  # the trees', with a column for each row; the network's come first
    log_us: np.ndarray
    log_floor: np.ndarray
    log_estimate: np.ndarray
    place: np.ndarray  # among the problem's legal instances, by estimate
    regret: np.ndarray  # the logarithm of the time over the problem's best
    weights: np.ndarray
    is_vendor: np.ndarray

    @classmethod
    def of(cls, timings: Timings, predictor: Predictor, gpu: Gpu) -> TrainingRows:
        legal, vendor = (
            legal_pairs(timings.problems, timings.instances),
            is_vendor(timings.instances),
        )
        best = timings.time_us.min(axis=1)
        both = np.sqrt(timings.time_us * timings.score_us)  # a finalist has two timings
        time_us = np.where(timings.failed & legal & ~vendor, _FAILURE * best[:, None], both)
        parts = []
        # Untimed instances count too, since a pick compares each estimate with the best of all.
        for pairs in predictor.features.of_many(timings.problems, gpu, legal | timings.timed):
            estimate, added = predictor.estimated(pairs)
            times = time_us[pairs.problem_at, pairs.instance_at]
            columns = (
                pairs.problem_at,
                pairs.instance_at,
                np.vstack([pairs.named.astype("f"), added]),
                *map(np.log, (times, pairs.floor, estimate)),
                places(estimate, *grouped(pairs.problem_at)),
                np.log(np.maximum(times / best[pairs.problem_at], 1)),
            )
            parts.append([column[..., np.isfinite(times)] for column in columns])
        found = [np.concatenate(column, axis=-1) for column in zip(*parts, strict=True)]
        problem_at, instance_at = found[:2]
        weights = timings.weights[problem_at] * np.where(vendor[instance_at], _VENDOR_WEIGHT, 1)
        return cls._make([*found, weights, vendor[instance_at]])

    def where(self, keep: np.ndarray) -> TrainingRows:
        return TrainingRows._make(column[..., keep] for column in self)
