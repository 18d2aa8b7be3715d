"""The steps from timings to a selector file."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from gemmpick.core.gpu import Gpu
from gemmpick.core.operation import key_names
from gemmpick.core.problem import Problem
from gemmpick.dataset.kinds import kinds_of
from gemmpick.models import portfolio
from gemmpick.models.regressor import Regressor
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.timings import Timings, legal_pairs
from gemmpick.models.tree.compact import distilled
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.picking import Selector

_RARE_GAIN = 2e-4  # in mean efficiency
_RARE_PENALTY = 100.0
_ENOUGH_TIMINGS = 200  # guided collection times an instance on few of its legal problems


class Fitted(NamedTuple):
    file: SelectorFile
    regressor: Regressor


def fit(
    training: Timings,
    whole: Timings,
    gpu: Gpu,
    settings: TrainingSettings,
    typical: Sequence[Problem] = (),
) -> Fitted:
    """Times come from `training` alone. `whole` says only what ran where, and what failed.

    `typical` are untimed problems for a compact tree to learn, in place of as many synthetic ones.
    """
    regressor = Regressor.fit(training, gpu, settings)
    file = with_model(_penalising_rare(regressor, training, whole, settings), whole, gpu)
    if settings.compact:
        return Fitted(distilled(file, training, whole, settings, typical), regressor)
    return Fitted(file._replace(measured={**file.measured, **training.winners}), regressor)


def _penalising_rare(
    regressor: Regressor, training: Timings, whole: Timings, settings: TrainingSettings
) -> Regressor:
    """Keeps an instance that was seldom timed off the shortlist, unless its gain there was large.

    Its rates say little about other sizes, and of many such estimates the lowest would win.
    """
    legal = legal_pairs(training.problems, training.instances)
    is_rare = training.timed.sum(axis=0) < np.minimum(legal.sum(axis=0) / 2, _ENOUGH_TIMINGS)
    if is_rare.any():
        is_rare[portfolio.choose(training, whole, settings.portfolio, _RARE_GAIN)] = False
    scales = np.where(is_rare, _RARE_PENALTY, 1).astype("f")
    costs = regressor.model.costs._replace(shortlist_scales=scales)
    return replace(regressor, model=replace(regressor.model, costs=costs))


def with_model(regressor: Regressor, whole: Timings, gpu: Gpu) -> SelectorFile:
    """Where the model's pick is known to fail, the first of its ranking that ran is the winner."""
    order = sorted(range(len(whole.instances)), key=lambda column: column != whole.vendor)
    model = replace(regressor.model, kinds=tuple(kinds_of(whole.usable().problems)[0]))
    file = SelectorFile.plain(gpu, whole.instances, order)._replace(
        models=(model,), keys=key_names(whole.problems)
    )
    selector, measured = Selector(file), {}
    column_of = {instance.name: column for column, instance in enumerate(whole.instances)}
    for row in np.flatnonzero(whole.failed.any(axis=1)):
        ranked = [column_of[each.name] for each in selector.ranking(whole.problems[row])]
        ran = list(compress(ranked, np.isfinite(whole.time_us[row, ranked])))
        if ran and whole.failed[row, ranked[0]]:
            measured[whole.problems[row]] = ran[0]
    return file._replace(measured=measured)
