"""The compact selector: one tree that learns the picks of a selector's model."""

from collections.abc import Sequence
from dataclasses import replace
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
from gemmpick.selector.scorer import Scorer

_SHORTLIST = 6  # so many of the cost model's best nearly always hold the pick
_AT_ONCE = 20_000  # problems


def distilled(
    file: SelectorFile,
    training: Timings,
    whole: Timings,
    settings: TrainingSettings,
    typical: Sequence[Any] = (),
) -> SelectorFile:
    """The timings have the file's instances as columns."""
    columns = portfolio.choose(training, whole, settings.portfolio)
    each = settings.examples_per_problem * (1 if typical else 2)
    count = min(settings.synthetic_problems, each * len(training.problems))
    problems = [
        *synthetic.problems_like(training, max(0, count - len(typical)), settings.seed),
        *typical,
    ]
    parts = (problems[start : start + _AT_ONCE] for start in range(0, len(problems), _AT_ONCE))
    costs = np.vstack([model_costs(file, part, columns) for part in parts])
    runnable = np.isfinite(costs).any(axis=1)
    matrices = {
        name: getattr(whole, name)[:, columns] for name in ("time_us", "score_us", "failed")
    }
    chosen = replace(whole, instances=[whole.instances[at] for at in columns], **matrices)
    return distil(list(compress(problems, runnable)), costs[runnable], chosen, file.gpu, settings)


def model_costs(file: SelectorFile, problems: list[Any], columns: Sequence[int]) -> np.ndarray:
    """Log times less the vendor's margin, of the instances at `columns`; infinite if not legal."""
    wanted = legal_pairs(problems, file.instances) & np.isin(range(len(file.instances)), columns)
    costs = np.full(wanted.shape, np.inf, np.float32)
    left = np.ones(len(problems), bool)
    for model in file.models:
        served = left & [each.kind in model.kinds for each in problems]
        scorer, sizes = Scorer(model, file.instances), Shortlist.of_all(_SHORTLIST)
        at, own = np.ix_(served, scorer.positions), list(compress(problems, served))
        costs[at] = scorer.predictor.of_many(own, file.gpu, wanted[at], sizes).costs
        left &= ~served
    return costs[:, columns]
