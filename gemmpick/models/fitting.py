"""The steps from timings to a selector file."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gemmpick.core.gpu import Gpu
from gemmpick.core.operation import key_names
from gemmpick.core.problem import Problem
from gemmpick.dataset.kinds import kinds_of
from gemmpick.models import portfolio
from gemmpick.models.predictions import first_picks
from gemmpick.models.regressor import Regressor
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.start import Start
from gemmpick.models.timings import CardTimings, Timings, legal_pairs
from gemmpick.models.transfer import some
from gemmpick.models.tree.compact import MOST_PREDICTED, distilled, predicted_timings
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
    other_cards: Sequence[CardTimings] = (),
    start: Start | None = None,
) -> Fitted:
    """Times come from `training` alone. `whole` says only what ran where, and what failed.

    `typical` are untimed problems for a compact tree to learn, in place of as many synthetic ones.
    """
    regressor = Regressor.fit(training, gpu, settings, other_cards, start)
    picking = _penalising_rare(regressor, training, whole, settings)
    file = with_model(picking, whole, gpu, other_cards)
    if settings.compact:
        rated = training
        if _is_sampled(regressor, whole).any():  # their few timings do not show which serve most
            rated = predicted_timings(file, some(training, MOST_PREDICTED, settings.seed).problems)
        return Fitted(distilled(file, training, whole, settings, typical, rated), regressor)
    return Fitted(with_trusted_winners(file, picking, training, start), regressor)


def with_trusted_winners(
    file: SelectorFile, regressor: Regressor, timings: Timings, start: Start | None = None
) -> SelectorFile:
    """One that `start` stores stays trusted, since judging it again means predicting its pick."""
    earlier = Selector(start.file).measured if start else {}
    is_trusted = np.array([earlier.get(x) == own for x, own in timings.fastest_instances.items()])
    if not is_trusted.all():
        is_trusted[~is_trusted] = _has_trusted_winner(regressor, timings.where(~is_trusted))
    return file._replace(measured={**file.measured, **timings.where(is_trusted).winners})


def _is_sampled(regressor: Regressor, timings: Timings) -> np.ndarray:
    """The instances that are pooled and ours. Where one of them has no row, it was not tried.

    Where a table from elsewhere leaves out a kernel, that kernel may be unable to run.
    """
    return regressor.predictor.is_pooled & (timings.table is None)


def _has_trusted_winner(regressor: Regressor, timings: Timings) -> np.ndarray:
    """False where the sample left out the model's pick, which may be faster than its winner."""
    if not (is_sampled := _is_sampled(regressor, timings)).any():
        return np.ones(len(timings.problems), bool)
    picks = first_picks(regressor, timings)
    return ~is_sampled[picks] | (timings.timed_row_of(np.arange(len(picks)), picks) >= 0)


def _penalising_rare(
    regressor: Regressor, training: Timings, whole: Timings, settings: TrainingSettings
) -> Regressor:
    """Keeps an instance that was seldom timed off the shortlist, unless its gain there was large.

    Its rates say little about other sizes, and of many such estimates the lowest would win.
    A pooled instance has the rates of its whole group, however seldom it was timed.
    """
    legal = legal_pairs(training.problems, training.instances)
    is_rare = training.timed_by_instance < np.minimum(legal.sum(axis=0) / 2, _ENOUGH_TIMINGS)
    is_rare &= ~regressor.predictor.is_pooled
    if is_rare.any():
        is_rare[portfolio.choose(training, whole, settings.portfolio, _RARE_GAIN)] = False
    scales = np.where(is_rare, _RARE_PENALTY, 1).astype("f")
    costs = regressor.model.costs._replace(shortlist_scales=scales)
    return replace(regressor, model=replace(regressor.model, costs=costs))


def with_model(
    regressor: Regressor, whole: Timings, gpu: Gpu, other_cards: Sequence[CardTimings] = ()
) -> SelectorFile:
    """Where the model's pick is known to fail, the first of its ranking that ran is the winner.

    A sampled instance need only not have failed: one that was timed may be far down the ranking.
    """
    order = sorted(range(len(whole.instances)), key=lambda column: column != whole.vendor)
    timed = [*whole.usable().problems, *(x for card in other_cards for x in card.timings.problems)]
    model = replace(regressor.model, kinds=tuple(kinds_of(timed)[0]))
    file = SelectorFile.plain(gpu, whole.instances, order)._replace(
        models=(model,), keys=key_names(whole.problems)
    )
    selector, measured = Selector(file), {}
    column_of = {instance.name: column for column, instance in enumerate(whole.instances)}
    failed, is_sampled = whole.failures, _is_sampled(regressor, whole)
    for at in np.flatnonzero((failed & legal_pairs(whole.problems, whole.instances)).any(axis=1)):
        rank = partial(selector.ranking, whole.problems[at], baseline=whole.baselines[at])
        if any(failed[at, column_of[each.name]] for each in rank(top=1)):
            ranked = np.array([column_of[each.name] for each in rank()])
            runs = (whole.timed_row_of(at, ranked) >= 0) | (is_sampled & ~failed[at])[ranked]
            if runs.any():
                measured[whole.problems[at]] = int(ranked[runs.argmax()])
    return file._replace(measured=measured)
