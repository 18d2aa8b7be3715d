"""The steps from timings to a selector file."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gemmpick.models import portfolio, synthetic
from gemmpick.models.distillation import Failures, Lesson, distil, feature_matrix
from gemmpick.models.regressor import Regressor
from gemmpick.models.settings import Settings
from gemmpick.models.timings import Timings, is_vendor
from gemmpick.problem import Gpu, Problem
from gemmpick.selector.file import SelectorFile


class Fitted(NamedTuple):
    file: SelectorFile
    regressor: Regressor


def fit(
    training: Timings, whole: Timings, gpu: Gpu, settings: Settings, typical: Sequence[Problem] = ()
) -> Fitted:
    """Times come from `training` alone. `whole` says only what ran where, and what failed.

    `typical` are untimed problems for the tree to learn, in place of as many synthetic ones.
    """
    regressor = Regressor.fit(training, gpu, settings)
    return Fitted(distilled(regressor, training, whole, settings, typical), regressor)


def distilled(
    regressor: Regressor,
    training: Timings,
    whole: Timings,
    settings: Settings,
    typical: Sequence[Problem] = (),
) -> SelectorFile:
    columns = portfolio.choose(training, whole, settings.portfolio)
    instances = tuple(whole.instances[column] for column in columns)
    lesson = _lesson(regressor, training, columns, settings, typical)
    failed, ran = whole.failed[:, columns], whole.timed[:, columns]
    failures = Failures(feature_matrix(whole.problems, regressor.gpu), failed, ran)
    anchor = None if whole.vendor is None else columns.index(whole.vendor)
    tree = distil(lesson, failures.where(failed.sum(axis=1) > 0), anchor, settings)
    return SelectorFile(regressor.gpu, instances, *tree, about={})


def _lesson(
    regressor: Regressor,
    training: Timings,
    columns: list[int],
    settings: Settings,
    typical: Sequence[Problem],
) -> Lesson:
    each = settings.lesson_per_problem * (1 if typical else 2)
    count = min(settings.synthetic_problems, each * len(training.problems))
    problems = [
        *synthetic.problems_like(training, max(0, count - len(typical)), settings.seed),
        *typical,
    ]
    log_times = regressor.log_times(problems, columns, regressor.shortlist)
    margins = settings.vendor_margin * _caution(problems, training)
    log_times[:, is_vendor(training.instances)[columns]] -= margins[:, None]
    runnable = np.isfinite(log_times).any(axis=1)
    return Lesson(feature_matrix(problems, regressor.gpu)[runnable], log_times[runnable])


def _caution(problems: Sequence[Problem], training: Timings) -> np.ndarray:
    """1, and more for each doubling past nearly all that was timed.

    Few giants are timed, and on them a tile that is usually a little faster can outgrow the cache.
    """
    usual = max(1, np.quantile([float(each.flops) for each in training.problems], 0.99))
    flops = np.array([each.flops for each in problems], dtype=float)
    return 1 + 2 * np.log2(np.maximum(flops / usual, 1))
