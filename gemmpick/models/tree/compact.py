"""The compact selector: one tree that learns the picks of a selector's model."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from gemmpick.core.problem import Problem
from gemmpick.models import portfolio
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.timings import Timings, legal_pairs
from gemmpick.models.tree import synthetic
from gemmpick.models.tree.distillation import Failures, TreeExamples, distil, feature_matrix
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.ranker import Ranker

_SHORTLIST = 6  # so many of the cost model's best nearly always hold the pick
_AT_ONCE = 20_000  # problems


def distilled(
    file: SelectorFile,
    training: Timings,
    whole: Timings,
    settings: TrainingSettings,
    typical: Sequence[Problem] = (),
) -> SelectorFile:
    """The timings have the file's instances as columns."""
    columns = portfolio.choose(training, whole, settings.portfolio)
    instances = tuple(whole.instances[column] for column in columns)
    each = settings.examples_per_problem * (1 if typical else 2)
    count = min(settings.synthetic_problems, each * len(training.problems))
    problems = [
        *synthetic.problems_like(training, max(0, count - len(typical)), settings.seed),
        *typical,
    ]
    parts = (problems[start : start + _AT_ONCE] for start in range(0, len(problems), _AT_ONCE))
    costs = np.vstack([model_costs(file, part, columns) for part in parts])
    runnable = np.isfinite(costs).any(axis=1)
    examples = TreeExamples(feature_matrix(problems, file.gpu)[runnable], costs[runnable])
    failed, ran = whole.failed[:, columns], whole.timed[:, columns]
    failures = Failures(feature_matrix(whole.problems, file.gpu), failed, ran)
    vendor = None if whole.vendor is None else columns.index(whole.vendor)
    tree = distil(examples, failures.where(failed.sum(axis=1) > 0), vendor, settings)
    return SelectorFile(file.gpu, instances, *tree, about={})


def model_costs(file: SelectorFile, problems: list[Problem], columns: Sequence[int]) -> np.ndarray:
    """Log times less the vendor's margin, of the instances at `columns`; infinite if not legal."""
    wanted = legal_pairs(problems, file.instances) & np.isin(range(len(file.instances)), columns)
    costs = np.full(wanted.shape, np.inf, np.float32)
    left = np.ones(len(problems), bool)
    for model in file.models:
        served = left & [(each.layout, each.dtype) in model.kinds for each in problems]
        ranker = Ranker(model, file.instances)
        at, own = np.ix_(served, ranker.positions), list(compress(problems, served))
        costs[at] = ranker.predictor.of_many(own, file.gpu, wanted[at], _SHORTLIST).costs
        left &= ~served
    return costs[:, columns]
