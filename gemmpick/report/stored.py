"""The findings of `train` and `evaluate`, which score stored timings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np
from xgboost import Booster

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR
from gemmpick.dataset import Dataset
from gemmpick.dataset.content import EXTERNAL
from gemmpick.models.baselines import hindsight_baselines, score_baselines
from gemmpick.models.evaluation import Report, score_without_gpu, scored_part
from gemmpick.models.predictions import predicted_log_us
from gemmpick.models.regressor import Regressor
from gemmpick.models.scoring import Scores
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.timings import Timings
from gemmpick.models.training import Trained
from gemmpick.models.transfer import some
from gemmpick.report.findings import (
    Distribution,
    Findings,
    Importance,
    Predictions,
    Result,
    Run,
)
from gemmpick.report.wording import evaluation_scope
from gemmpick.selector.cards import H100
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.model import Shortlist
from gemmpick.selector.picking import Selector

_MOST_PREDICTED = 100_000  # rows
_MISSING = {
    "speedup": "No vendor instance, such as torch or cublas, was timed on these problems.",
    "predictions": "This selector has no model of these problems. For a tree, evaluate on the "
    "dataset that it was trained on.",
    "importance": "The selector's tree has no split: it gives every problem the same ranking.",
    "roof": "The card's peak rates were not given to train, so no roof is drawn.",
}


def of_training(trained: Trained) -> Findings:
    return _findings(trained.file, trained.report, trained.scores, trained.regressor)


def of_evaluation(
    dataset: Dataset, file: SelectorFile, report: Report, sources: Mapping[str, str]
) -> Findings:
    """`report` is what `evaluate` gave. `sources` names the files."""
    part = scored_part(dataset, file, held_out_only=report["scored_on"] == "held_out")
    scores = part.scores(file)
    facts, regressor = dict(sources), None
    if part.training and not file.models:
        regressor = Regressor.fit(part.training, file.gpu, TrainingSettings())
        facts["XGBoost"] = "fitted again for this page, on the training part, with default settings"
    if part.training and (model := regressor or _own_model(file, part.training)):
        training, test = (x.with_columns(model.instances) for x in (part.training, scores.timings))
        baselines = score_baselines(training, test, model)
    else:
        baselines = hindsight_baselines(scores.timings)
    methods = {"selector": scores} | score_without_gpu(scores.timings, file) | baselines
    found = _findings(file, report, methods, regressor)
    facts |= {"measured on": dataset.gpu.name} if dataset.gpu else {}
    facts |= {**found.facts, "timing": dataset.method, **dataset.versions}
    return replace(found, facts=facts, gpu=dataset.gpu or found.gpu)


def _own_model(file: SelectorFile, training: Timings) -> Regressor | None:
    """The file's model, for predicting only: a file does not keep XGBoost's booster.

    It may also know instances that only another card has timed.
    """
    named = {instance.name: instance for instance in (*file.instances, *training.instances)}
    if [set(model.instances) for model in file.models] != [set(named)]:
        return None
    [model] = file.models
    return Regressor(model, Booster(), [named[name] for name in model.instances], file.gpu)


def _findings(
    file: SelectorFile, report: Report, methods: Mapping[str, Scores], regressor: Regressor | None
) -> Findings:
    scores = methods["selector"]
    timings = scores.timings
    return Findings(
        title=f"The selector for {file.gpu.name}, on stored timings",
        facts={"instances": f"{len(file.instances)} to pick from, {len(timings.instances)} timed"},
        remarks=evaluation_scope(report),
        summary=report,
        results=_results(scores),
        unit="calls" if timings.counts.max() > 1 else "problems",
        vendor=(VENDOR if timings.vendor is None else timings.instances[timings.vendor]).name,
        gpu=file.gpu if _has_known_rates(file.gpu) else None,
        methods={
            name: Distribution(each.efficiency, each.timings.counts)
            for name, each in methods.items()
        },
        predictions=_predictions(timings, file, regressor),
        importance=_importance(file, regressor),
        missing=_MISSING,
    )


def _results(scores: Scores) -> list[Result]:
    timings = scores.timings

    def runs(columns: np.ndarray) -> Iterator[Run]:
        for column, us in zip(columns, scores.us(columns), strict=True):
            name, family = timings.instances[column].name, timings.instances[column].family
            # Others' kernels come with no family, so each stands for itself.
            yield Run(name, name if family == EXTERNAL else family, us)

    vendor_us = scores.us(-1 if timings.vendor is None else timings.vendor)
    vendor_us = np.where(timings.comparable_with_vendor, vendor_us, np.inf)
    known_us = [us if us < np.inf else None for us in vendor_us]
    picked, tuned = runs(scores.picked), runs(scores.tuned)
    return list(map(Result, timings.problems, timings.counts.tolist(), picked, tuned, known_us))


def _has_known_rates(gpu: Gpu) -> bool:
    """False where `train` had to assume the H100's rates for an unknown card."""
    assumed = gpu.tflops == H100.tflops or gpu.bandwidth_gbs == H100.bandwidth_gbs
    return gpu.tflops > 0 and gpu.bandwidth_gbs > 0 and not (assumed and gpu.capability == 0)


def _predictions(
    timings: Timings, file: SelectorFile, regressor: Regressor | None
) -> Predictions | None:
    """Of a large dataset, only some problems are predicted: a chart could not show more."""
    timings = some(timings, -(-len(timings.problems) * _MOST_PREDICTED // len(timings.time_us)))
    predicted = np.full(len(timings.time_us), np.nan)
    if file.models:
        selector = Selector(file)
        edges = np.searchsorted(timings.problem_at, range(len(timings.problems) + 1))
        for at, (problem, rows) in enumerate(zip(timings.problems, pairwise(edges), strict=True)):
            tried = [timings.instances[column] for column in timings.instance_at[slice(*rows)]]
            found = selector.predicted_us(problem, tried, baseline=timings.baselines[at])
            predicted[slice(*rows)] = found or np.nan
    elif regressor:
        predicted = np.exp(predicted_log_us(regressor, timings, Shortlist(own=_MOST_PREDICTED)))
    both = timings.timed & np.isfinite(predicted)
    return Predictions(timings.time_us[both], predicted[both]) if both.any() else None


def _importance(file: SelectorFile, regressor: Regressor | None) -> Importance | None:
    if regressor:
        gains = regressor.booster.get_score(importance_type="total_gain")
        found = Importance("XGBoost's total gain", {n: float(np.sum(g)) for n, g in gains.items()})
    elif file.models:
        splits = Counter(
            names[feature]
            for model in file.models
            for names in [model.input_names]
            for feature in model.forest.feature[model.forest.left > 0]
        )
        found = Importance("the splits in the model's trees", splits)
    else:
        splits = Counter(file.tree.names[feature] for feature in file.tree.feature)
        found = Importance("the splits in the selector's tree", splits)
    return found if found.by_feature else None
