"""Choosing what to measure next: the shapes and instances on which models disagree."""

from collections.abc import Sequence

import numpy as np

from gemmpick.collect.collector import contenders
from gemmpick.collect.source import Job
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.problem import Problem
from gemmpick.kernels import operation_of
from gemmpick.models.regressor import Regressor
from gemmpick.models.timings import Timings
from gemmpick.models.transfer import AdaptedRegressor, some
from gemmpick.selector.model import Shortlist

# How many likely instances, and how many others, are timed on a shape beside the vendor. A model
# learns more from further shapes than from further instances.
_LIKELY, _OTHERS = 4, 1
# Beside those, of a large family. Its kernels are many, and need no compiling.
_LIKELY_OF_LARGE, _OTHERS_OF_LARGE = 8, 4
_DEEPEST = 128  # places of its ranking that the others are drawn from
_CONSIDERED = 3  # shapes looked at for each one measured
_RANDOM_SHARE = 0.3  # of the shapes, so that a mistake which all models share is found
_ENSEMBLE_SIZE = 3
_SHORTLIST = Shortlist(own=24, screened=64, pooled=24)  # of a shape, for the full models
_MOST_MEMBER_PROBLEMS = 1500  # that each model of the ensemble is fitted to
_FIRST_ROUND, _LARGEST_ROUND = 32, 600
_OVERHEAD_US = 300  # a call this long doubles what a sweep costs


class GuidedSampler:
    """Hands out each shape of `pool` once, in rounds that double what is known."""

    def __init__(self, prior: Regressor, pool: Sequence[Problem], seed: int = 0) -> None:
        self._prior = prior
        self._pool = list(pool)
        # A large pool means a long run, whose card should not wait while tiny rounds are chosen.
        self._first_round = max(_FIRST_ROUND, len(pool) // 100)
        self._handed_out = 0
        self._is_large = prior.predictor.is_pooled
        self._random = np.random.default_rng(seed)

    def next_round(self, measured: Timings | None) -> list[Job]:
        """Empty once the pool is used up. `measured` has the prior's columns."""
        done = set(measured.problems if measured else ())
        pool = [problem for problem in self._pool if problem not in done]
        if not pool:
            return []
        count = min(max(len(done), self._handed_out, self._first_round), _LARGEST_ROUND)
        self._handed_out += count
        problems = [pool[at] for at in self._random.permutation(len(pool))[: _CONSIDERED * count]]
        predictions = self._predictions(problems, measured)
        least_us = [operation_of(each).roofline_us(each, self._prior.gpu) for each in problems]
        cost = 1 + np.array(least_us) / _OVERHEAD_US
        priority = disagreement(predictions) / cost
        priority[: round(_RANDOM_SHARE * count)] = np.inf
        # Shuffled, so that a round which is cut short still has both kinds of shape.
        chosen = self._random.permutation(np.argsort(-priority, kind="stable")[:count])
        jobs = [self._job(problems[at], predictions[:, at]) for at in chosen]
        taken = {job.problem for job in jobs}
        self._pool = [problem for problem in pool if problem not in taken]
        return jobs

    def _predictions(self, problems: Sequence[Problem], measured: Timings | None) -> np.ndarray:
        """The log of each time over the problem's least, by model, problem and instance."""
        models = [self._prior]
        if measured:
            # An instance that has not been timed yet must stay legal.
            measured = measured.with_instances(self._prior.instances)
            count = min(_MOST_MEMBER_PROBLEMS, -(-2 * len(measured.problems) // 3))
            trees = self._prior.without_network()  # a network would keep the card waiting
            seeds = self._random.integers(2**31, size=_ENSEMBLE_SIZE).tolist()
            models = [
                AdaptedRegressor.of(trees, some(measured, count, seed), seed) for seed in seeds
            ]
        times = np.array([model.predicted(problems, _SHORTLIST).log_us for model in models])
        times -= times.min(axis=2, keepdims=True)
        return np.minimum(times, 10, out=times)

    def _job(self, problem: Problem, predictions: np.ndarray) -> Job:
        optimistic = predictions.mean(axis=0) - 2 * predictions.std(axis=0)
        order = np.argsort(optimistic, kind="stable")
        is_large = self._is_large[order]
        small = self._chosen(problem, order[~is_large], _LIKELY, _OTHERS)
        large = self._chosen(
            problem, order[is_large][:_DEEPEST], _LIKELY_OF_LARGE, _OTHERS_OF_LARGE
        )
        return Job(problem, (VENDOR, *small, *large), (VENDOR.name,))

    def _chosen(
        self, problem: Problem, order: np.ndarray, likely: int, others: int
    ) -> list[Instance]:
        allowed = contenders(problem, (self._prior.instances[at] for at in order))
        ranked = [each for each in allowed if each != VENDOR]
        rest = ranked[likely:]
        # The further down the ranking, the less likely.
        draws = self._random.exponential(size=len(rest)) * (likely + np.arange(len(rest)))
        return ranked[:likely] + [rest[at] for at in np.argsort(draws)[:others]]


def disagreement(predictions: np.ndarray) -> np.ndarray:
    """For each problem, the mean regret that each model predicts for the others' picks."""
    rows = np.arange(predictions.shape[1])
    return np.mean(
        [predictions[:, rows, picks] for picks in predictions.argmin(axis=2)], axis=(0, 1)
    )
