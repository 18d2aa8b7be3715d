"""How close a selector's picks come to the tuned ones, from stored timings."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gemmpick.core.errors import InputError
from gemmpick.core.problem import Problem
from gemmpick.dataset import Dataset
from gemmpick.kernels import operation_of
from gemmpick.models.scoring import Scores, quantile
from gemmpick.models.split import Split
from gemmpick.models.timings import Timings
from gemmpick.models.winners import copying, has_only_winners, hit_report
from gemmpick.selector import cards
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.picking import Selector

Report = dict[str, Any]
_WORST_LISTED = 10


class ScoredPart(NamedTuple):
    scored: Timings
    name: str  # held_out, training or all
    training: Timings | None = None  # what the selector learnt from, if the dataset has it
    trained_on: int = 0  # problems that are left out because the selector stores their winners

    def scores(self, file: SelectorFile) -> Scores:
        is_unseen = self.name == "held_out" and self.training
        return Scores.of_selector(
            self.scored, self.scored.as_if_unseen(file) if is_unseen else file
        )


def evaluate(dataset: Dataset, file: SelectorFile, held_out_only: bool = False) -> Report:
    _warn_of_differences(dataset, file)
    part = scored_part(dataset, file, held_out_only)
    if not dataset.gpu and has_only_winners(dataset, listed := Timings.of(dataset)):
        rivals = {"nearest": copying(part.training, file.gpu)} if part.training else {}
        return hit_report(file, listed.usable(), part.scored.usable(), part.name, rivals)
    scores = part.scores(file)
    figures = report(scores, len(part.scored.problems), part.name) | prediction_error(scores, file)
    if others := score_without_gpu(part.scored, file):
        figures["baselines"] = {name: each.summary() for name, each in others.items()}
    return figures | ({"trained_on": part.trained_on} if part.trained_on else {})


def as_run_on(dataset: Dataset, file: SelectorFile) -> SelectorFile:
    """A card that borrows a selector gives it its own count of SMs, and so gets other picks."""
    if dataset.gpu and dataset.gpu.capability == file.gpu.capability:
        return file._replace(gpu=file.gpu._replace(sms=dataset.gpu.sms))
    return file


def scored_part(dataset: Dataset, file: SelectorFile, held_out_only: bool) -> ScoredPart:
    """On the dataset that `file` was trained on, only the held-out problems are scored."""
    timings = Timings.of(dataset)
    if not (only_winners := has_only_winners(dataset, timings)):
        timings = timings.where(comparable(dataset, timings))
    trained_on = dataset.digest() == file.about.get("dataset")
    if not (held_out_only or trained_on):
        return ScoredPart(timings, "all") if only_winners else _unlearnt(timings, file)
    if not (held_out_only or "split" in file.about):  # `tune` has an audit set in place of a split
        return ScoredPart(timings, "training", timings.usable())
    if not (split := Split.recorded(file.about)):
        raise InputError("the selector does not say which problems were held out")
    held_out = split.held_out(timings.problems)
    learnt = ~held_out & (timings.timed_by_problem > 0)
    training = timings.where(learnt) if trained_on and learnt.any() else None
    if held_out.any():
        return ScoredPart(timings.where(held_out), "held_out", training)
    if held_out_only:
        raise InputError("the selector's split holds out none of these problems")
    return ScoredPart(timings, "training", training)


def score_without_gpu(test: Timings, file: SelectorFile) -> dict[str, Scores]:
    """The selector when no GPU says which kernel torch gets. Empty if the timings do not say."""
    if not any(test.baselines):
        return {}
    return {"without_gpu": Scores.of_selector(test, file, with_baselines=False)}


def _unlearnt(timings: Timings, file: SelectorFile) -> ScoredPart:
    """Leaves out the selector's stored winners, if they came from these very timings.

    Timings that were taken again disagree with some of those winners, and are a fair test.
    """
    fastest = timings.usable().fastest_instances
    stored = {p: file.instances[at].name for p, at in file.measured.items() if p in fastest}
    if not stored or any(fastest[problem].name != name for problem, name in stored.items()):
        return ScoredPart(timings, "all")
    if len(stored) == len(fastest):
        return ScoredPart(timings, "training")
    is_new = np.array([problem not in stored for problem in timings.problems])
    return ScoredPart(timings.where(is_new), "all", None, len(stored))


def comparable(dataset: Dataset, timings: Timings) -> np.ndarray:
    """All problems but those for which a table lists one instance: any pick would score 1 there."""
    return ~timings.has_one_instance | bool(dataset.gpu)


def prediction_error(scores: Scores, file: SelectorFile) -> Report:
    """The relative error of `predict` on the picks. Empty for a selector with no model."""
    selector, timings = Selector(file), scores.timings
    predicted = [
        (selector.predicted_us(problem, [timings.instances[at]], baseline=baseline) or [np.nan])[0]
        for problem, at, baseline in zip(
            timings.problems, scores.picked, timings.baselines, strict=True
        )
    ]
    errors = np.abs(np.divide(predicted, scores.us(scores.picked)) - 1)
    if not (known := np.isfinite(errors)).any():
        return {}
    median, p90 = (quantile(errors[known], timings.counts[known], share) for share in (0.5, 0.9))
    return {"prediction_error": {"median": median, "p90": p90}}


def report(scores: Scores, offered: int, scored_on: str) -> Report:
    """`offered` counts the problems that were to be scored, including any that could not be."""
    failed = scores.timings.failures[np.arange(len(scores)), scores.first] & (scores.first >= 0)
    groupings = operation_of(scores.timings.problems[0]).groupings
    return scores.summary() | {
        "scored_on": scored_on,
        "unscored": offered - len(scores),
        "first_choice_untimed": scores.share(scores.first != scores.picked),
        "first_choice_failed": scores.share(failed),
        "by": {name: _grouped(scores, key) for name, key in groupings.items()},
        "worst": _worst(scores),
    }


def _grouped(scores: Scores, key: Callable[[Problem], str]) -> Report:
    keys = np.array([key(problem) for problem in scores.timings.problems])
    return {name: scores.where(keys == name).summary() for name in np.unique(keys).tolist()}


def _worst(scores: Scores) -> list[Report]:
    efficiency, instances = scores.efficiency, scores.timings.instances
    tuned = scores.tuned
    picked_us, tuned_us = scores.us(scores.picked), scores.us(tuned)
    return [
        {
            "problem": str(scores.timings.problems[row]),
            "efficiency": float(efficiency[row]),
            "picked": instances[scores.picked[row]].name,
            "picked_us": float(picked_us[row]),
            "tuned": instances[tuned[row]].name,
            "tuned_us": float(tuned_us[row]),
        }
        for row in np.argsort(efficiency, kind="stable")[:_WORST_LISTED]
        if efficiency[row] < 1
    ]


def _warn_of_differences(dataset: Dataset, file: SelectorFile) -> None:
    if dataset.gpu and not cards.is_same(dataset.gpu, file.gpu):
        message = f"the selector is for {file.gpu.name}, and the timings are of {dataset.gpu.name}"
        warnings.warn(message, stacklevel=3)
    for what, key, measured in (
        ("version", "versions", dataset.versions),
        ("kernel code", "family_digests", dataset.family_digests()),
    ):
        trained = file.about.get(key)
        for name, now in measured.items():
            if isinstance(trained, dict) and trained.get(name, now) != now:
                warnings.warn(
                    f"the {name} {what} is {trained[name]} in the selector but {now} in the data",
                    stacklevel=3,
                )
