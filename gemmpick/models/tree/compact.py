"""The compact selector: one tree that learns the picks of a selector's model."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np

from gemmpick.models import portfolio
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.timings import Timings, legal_pairs
from gemmpick.models.tree import synthetic
from gemmpick.models.tree.distillation import distil
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.model import Shortlist
from gemmpick.selector.predictor import grouped, places
from gemmpick.selector.scorer import Scorer

# So many of the cost model's best nearly always hold the pick.
_SHORTLIST = Shortlist(own=6, screened=24, pooled=6)
_RATED = Shortlist(own=6, pooled=48)  # a portfolio is chosen among more of the pooled instances
_CONTENDERS = 400  # of a problem; the others are too slow to count towards a portfolio
_AT_ONCE = 20_000  # problems
MOST_PREDICTED = 3000  # problems on which a portfolio is chosen among pooled instances


def distilled(
    file: SelectorFile,
    training: Timings,
    whole: Timings,
    settings: TrainingSettings,
    typical: Sequence[Any],
    rated: Timings,
) -> SelectorFile:
    """The timings have the file's instances as columns. The portfolio is chosen on `rated`."""
    columns = portfolio.choose(rated, whole, settings.portfolio)
    each = settings.examples_per_problem * (1 if typical else 2)
    count = min(settings.synthetic_problems, each * len(training.problems))
    problems = [
        *synthetic.problems_like(training, max(0, count - len(typical)), settings.seed),
        *typical,
    ]
    costs = np.full((len(problems), len(columns)), np.inf, np.float32)
    for problem_at, instance_at, found in _model_costs(file, problems, columns, _SHORTLIST):
        costs[problem_at, np.searchsorted(columns, instance_at)] = found
    runnable = np.isfinite(costs).sum(axis=1) > 0
    chosen = whole.with_columns([whole.instances[at] for at in columns])
    return distil(list(compress(problems, runnable)), costs[runnable], chosen, file.gpu, settings)


def predicted_timings(file: SelectorFile, problems: list[Any]) -> Timings:
    """The model's times less the vendor's margin, with a row for each problem's contenders."""
    parts = [(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0, np.float32))]
    for problem_at, instance_at, costs in _model_costs(
        file, problems, range(len(file.instances)), _RATED
    ):
        is_kept = places(costs, *grouped(problem_at)) < _CONTENDERS
        parts.append((problem_at[is_kept], instance_at[is_kept], costs[is_kept]))
    problem_at, instance_at, costs = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((instance_at, problem_at))
    pairs, times = (problem_at[order], instance_at[order]), np.exp(costs[order], dtype=float)
    return Timings.of_times(problems, list(file.instances), pairs, times).usable()


def _model_costs(
    file: SelectorFile, problems: list[Any], columns: Sequence[int], sizes: Shortlist
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Some of the legal pairs at `columns` at a time, with log times less the vendor's margin."""
    left = np.ones(len(problems), bool)
    for model in file.models:
        is_served = left & [each.kind in model.kinds for each in problems]
        left &= ~is_served
        scorer = Scorer(model, file.instances)
        predictor, own = scorer.predictor, np.flatnonzero(np.isin(scorer.positions, columns))
        instances = [file.instances[at] for at in scorer.positions[own]]
        for served in np.split(np.flatnonzero(is_served), range(_AT_ONCE, len(left), _AT_ONCE)):
            some = [problems[at] for at in served]
            wanted = np.zeros((len(some), len(scorer.positions)), bool)
            wanted[:, own] = legal_pairs(some, instances)
            for first, pairs in predictor.features.of_many(some, file.gpu, wanted):
                costs = predictor.scored(pairs, sizes).costs.astype(np.float32)
                yield served[first + pairs.problem_at], scorer.positions[pairs.instance_at], costs
