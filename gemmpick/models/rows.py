"""The pairs of a problem and an instance that XGBoost and the network learn from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gemmpick.core.gpu import Gpu
from gemmpick.models.timings import Timings, legal_pairs
from gemmpick.selector.predictor import Predictor, grouped, places

_VENDOR_WEIGHT = 2.0  # every pick is compared with the vendor, which has one row to a problem
_FAILURE = 3.0  # a failure is learnt as so many times the best time
# Of a pooled instance that is neither so likely nor so near the best, nothing need be learnt.
_LIKELY, _NEAR = 300, 0.16


class TrainingRows(NamedTuple):
    """In order of problem. The vendor has a second row where its kernel is known."""

    problem_at: np.ndarray
    instance_at: np.ndarray
    group_at: np.ndarray
    inputs: np.ndarray  # the trees', with a column for each row; the network's come first
    log_us: np.ndarray
    log_floor: np.ndarray
    log_estimate: np.ndarray
    place: np.ndarray  # by estimate, among the problem's legal instances that are pooled as it is
    regret: np.ndarray  # the logarithm of the time over the problem's best
    weights: np.ndarray
    is_vendor: np.ndarray  # predicted by the vendor's trees
    is_pooled: np.ndarray

    @classmethod
    def of(cls, timings: Timings, predictor: Predictor, gpu: Gpu) -> TrainingRows:
        # Untimed instances count too, since a pick compares each estimate with the best of all.
        wanted = legal_pairs(timings.problems, timings.instances) | timings.marking(timings.timed)
        best, weights = timings.best_us, timings.weights
        both = np.sqrt(timings.time_us * timings.score_us)  # a finalist has two timings
        # A library that lacks a kernel says nothing of the kernels that are like it.
        is_learnt = (
            timings.failed & ~(predictor.is_vendor | predictor.is_pooled)[timings.instance_at]
        )
        time_us = np.where(is_learnt, _FAILURE * best[timings.problem_at], both)
        time_us = np.append(time_us, np.inf)  # for a pair with no row
        parts = []
        for first, pairs in predictor.features.of_many(
            timings.problems, gpu, wanted, timings.baselines
        ):
            estimates, problem_at = predictor.estimated(pairs), first + pairs.problem_at
            times = time_us[timings.row_of(problem_at, pairs.instance_at)]
            regret = np.log(np.maximum(times / best[problem_at], 1))
            pooled, place = predictor.is_pooled[pairs.modelled_at], np.zeros(len(times), np.intp)
            for pool in filter(len, map(np.flatnonzero, (pooled, ~pooled))):
                place[pool] = places(estimates.us[pool], *grouped(problem_at[pool]))
            is_useful = ~pooled | pairs.is_baseline | (place < _LIKELY) | (regret < _NEAR)
            at = np.flatnonzero(np.isfinite(times) & is_useful)
            kept = pairs.where(at)
            is_vendors = predictor.is_vendor[kept.instance_at]
            parts.append(
                cls(
                    problem_at[at],
                    kept.instance_at,
                    predictor.model.costs.groups[kept.modelled_at].astype(np.intp),
                    np.vstack([predictor.features.named(kept)[0], estimates.inputs(at)]),
                    np.log(times[at]),
                    np.log(estimates.floor[at]),
                    np.log(estimates.us[at]),
                    place[at],
                    regret[at],
                    weights[problem_at[at]] * np.where(is_vendors, _VENDOR_WEIGHT, 1),
                    predictor.is_vendor[kept.modelled_at],
                    pooled[at],
                )
            )
        return cls._make(np.concatenate(column, axis=-1) for column in zip(*parts, strict=True))

    @classmethod
    def joined(cls, parts: Sequence[TrainingRows]) -> TrainingRows:
        """The problems of each part are numbered after those of the parts before it."""
        starts = np.cumsum([0, *(part.problem_at[-1] + 1 for part in parts)])
        moved = [
            x._replace(problem_at=x.problem_at + at) for x, at in zip(parts, starts, strict=False)
        ]
        return cls._make(np.concatenate(column, axis=-1) for column in zip(*moved, strict=True))

    def where(self, keep: np.ndarray) -> TrainingRows:
        return TrainingRows._make(column[..., keep] for column in self)
