"""Fitting the model to timings of many kernels, and scoring it on kernels that it has not seen."""

import json
from binascii import crc32
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gemmpick.autotuning.untimed.features import Facts, features_of, log_estimates
from gemmpick.autotuning.untimed.model import ConfigModel
from gemmpick.core.instance import Instance
from gemmpick.core.key import Param
from gemmpick.dataset import Dataset
from gemmpick.models.boosting import NO_TREES, boosted, with_trees
from gemmpick.models.rows import TrainingRows
from gemmpick.models.settings import TrainingSettings

SETTINGS = TrainingSettings(rounds=400, depth=7, learning_rate=0.05, centring=1, near_best=0.2)
_SLOWEST = 4.0  # a failure, or a slower config, is learnt as so many times the best time
_FOLDS = 5


class TimedCall(NamedTuple):
    """One kernel at one size. Each list has an item for each config that was tried."""

    key: dict[str, Param]
    configs: list[Instance]
    places: list[int]  # in the kernel's own list
    launches: list[Facts]
    times: np.ndarray  # infinite where it did not run


Costs = Callable[[TimedCall], Sequence[float] | np.ndarray]  # the least is tried first


def calls_in(dataset: Dataset) -> list[TimedCall]:
    """Those with a choice."""
    calls = []
    for sweep in dataset.sweeps():
        rows = sweep.measurements
        details = [json.loads(row.detail) for row in rows]
        places, launches = ([each[name] for each in details] for name in ("place", "facts"))
        configs = [dataset.instances[row.instance] for row in rows]
        times = np.array([row.time_us or np.inf for row in rows])
        calls.append(TimedCall(sweep.problem.as_dict(), configs, places, launches, times))
    return [call for call in calls if np.isfinite(call.times).sum() > 2]


def fit(calls: Sequence[TimedCall]) -> ConfigModel:
    features = [features_of(call.launches) for call in calls]
    names = sorted(features[0])
    regret = np.log(np.concatenate([(x.times / x.times.min()).clip(1, _SLOWEST) for x in calls]))
    zeros = np.zeros(len(regret))
    rows = TrainingRows._make([zeros] * len(TrainingRows._fields))._replace(
        problem_at=np.repeat(np.arange(len(calls)), [len(call.times) for call in calls]),
        inputs=np.hstack([[own[name] for name in names] for own in features]).astype(np.float32),
        log_us=regret,
        regret=regret,
        weights=zeros + 1,
    )
    start = np.concatenate(list(map(log_estimates, features)))
    booster = boosted(rows, names, start, SETTINGS, colsample_bynode=0.15, max_bin=64)
    forest = with_trees(NO_TREES, booster, [0])
    return ConfigModel(names, forest._replace(roots=forest.roots[:1]), {})


def held_out_costs(calls: Sequence[TimedCall], group: Callable[[TimedCall], object]) -> Costs:
    """Each call is predicted by a model that was fitted without its group."""
    groups = dict.fromkeys(map(group, calls))
    models = {own: fit([x for x in calls if group(x) != own]) for own in groups}
    return lambda call: models[group(call)].costs(call.launches)


def fold_of(call: TimedCall) -> int:
    """By the kernel's file, since the kernels of one file are often alike."""
    return crc32(str(call.key["module"]).encode()) % _FOLDS


def share_of_best(calls: Iterable[TimedCall], costs: Costs, tried: int) -> float:
    """The speed of the fastest of the first `tried` configs, over the best's: a geometric mean.

    If none of them runs, the next that does is taken.
    """
    logs = []
    for call in calls:
        ordered = call.times[np.argsort(costs(call), kind="stable")]
        reached = min(ordered[:tried].min(), ordered[np.isfinite(ordered)][0])
        logs.append(np.log(ordered.min() / reached))
    return float(np.exp(np.mean(logs)))
