"""The figures of a training run."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from gemmpick.experiments.scoring import Scores
from gemmpick.experiments.training import Trained
from gemmpick.models.regressor import Regressor

_FEATURES_SHOWN = 20


def figures(trained: Trained) -> dict[str, Figure]:
    return {
        "efficiency": _efficiency(trained.scores),
        "predicted": _predicted(trained.scores["selector"], trained.regressor),
        "features": _features(trained.regressor),
    }


def _efficiency(methods: Mapping[str, Scores]) -> Figure:
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    for name, scores in methods.items():
        axes.ecdf(scores.efficiency, weights=scores.timings.counts, label=name.replace("_", " "))
    axes.set(xlabel="efficiency", ylabel="share of calls at or below", yscale="log")
    axes.legend()
    return figure


def _predicted(scores: Scores, regressor: Regressor) -> Figure:
    timings = scores.timings
    predicted = np.exp(regressor.log_times(timings.problems, range(len(timings.instances))))
    shown = timings.timed & np.isfinite(predicted)
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    axes.loglog(timings.time_us[shown], predicted[shown], ".", markersize=2, alpha=0.3)
    axes.axline((1, 1), (10, 10), color="black", linewidth=0.5)
    axes.set(xlabel="measured, µs", ylabel="predicted by XGBoost, µs")
    return figure


def _features(regressor: Regressor) -> Figure:
    gains = regressor.booster.get_score(importance_type="total_gain")
    names = sorted(gains, key=gains.__getitem__)[-_FEATURES_SHOWN:]
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    axes.barh(range(len(names)), np.array([gains[name] for name in names]))
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="total gain")
    return figure
