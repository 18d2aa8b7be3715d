"""Two selectors, scored on the same problems, none of which either was trained on."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from gemmpick.core.errors import InputError
from gemmpick.dataset import Dataset
from gemmpick.models import evaluation
from gemmpick.models.evaluation import Report, ScoredPart
from gemmpick.models.scoring import Scores
from gemmpick.models.start import learnt_others
from gemmpick.models.timings import Timings
from gemmpick.models.winners import has_only_winners
from gemmpick.selector import cards
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.picking import Selector

_MOST_LISTED = 10


class Compared(NamedTuple):
    report: Report
    scores: dict[str, Scores]  # of "a" and "b", on the same problems


def compare(dataset: Dataset, a: SelectorFile, b: SelectorFile) -> Compared:
    """The difference, the wins and the losses are those of `b` against `a`."""
    timings = Timings.of(dataset)
    if has_only_winners(dataset, timings):
        raise InputError("compare needs several timings of a problem, not only winners")
    timings = timings.where(evaluation.comparable(dataset, timings))
    files = {"a": a, "b": b}
    parts = {role: _unseen(dataset, timings, file, role) for role, file in files.items()}
    if not (unseen := _in_both(*(part.scored for part in parts.values()))):
        raise InputError(
            "no problem of these timings is known to be new to both selectors: give other "
            "timings, or train both with the same --split and --seed, and a --holdout above 0"
        )
    parts = {
        role: part._replace(scored=part.scored.where(_among(part.scored, unseen)))
        for role, part in parts.items()
    }
    scores = {role: part.scores(files[role]) for role, part in parts.items()}
    if not (scored := _in_both(*(each.timings for each in scores.values()))):
        raise InputError("no problem has a timing of an instance that each selector ranks")
    scores = {role: each.where(_among(each.timings, scored)) for role, each in scores.items()}

    reports = {role: _evaluation(scores[role], files[role], parts[role]) for role in files}
    common = scores["a"].timings
    gain = scores["b"].efficiency - scores["a"].efficiency
    values = {role: each.efficiency for role, each in scores.items()} | {"difference": gain}
    picks = zip(_picks(common, a), _picks(common, b), strict=True)
    report = reports | {
        "changed": sum(of_a != of_b for of_a, of_b in picks),
        "left_out": len(timings.problems) - len(unseen),
        "difference": float(np.average(gain, weights=common.counts)),
        "standard_error": {
            name: standard_error(each, common.counts) for name, each in values.items()
        },
        "wins": _largest(gain, scores),
        "losses": _largest(-gain, scores),
    }
    return Compared(report, scores)


def standard_error(values: np.ndarray, counts: np.ndarray) -> float | None:
    """Of the weighted mean. Each problem is one sample, however often it is called."""
    if (samples := len(values)) < 2:
        return None
    shares = counts / counts.sum(dtype=float)
    deviations = shares * (values - shares @ values)
    return float(np.sqrt(deviations @ deviations * samples / (samples - 1)))


def _unseen(dataset: Dataset, timings: Timings, file: SelectorFile, role: str) -> ScoredPart:
    """A file does not list its training problems, so its split and its stored winners decide."""
    if dataset.gpu and not cards.is_same(dataset.gpu, file.gpu):
        message = (
            f"{role.upper()} is for {file.gpu.name}, and the timings are of {dataset.gpu.name}"
        )
        warnings.warn(message, stacklevel=2)
    about, digest = file.about, dataset.digest()
    nothing = ScoredPart(timings.where(np.zeros(len(timings.problems), bool)), "held_out")
    if digest == about.get("dataset"):
        part = evaluation.scored_part(dataset, file, held_out_only=False)
        return part if part.name == "held_out" else nothing

    is_stored = _among(timings, set(file.measured))
    learnt, settings, split = map(about.get, ("training_problems", "settings", "split"))
    is_compact = isinstance(settings, dict) and settings.get("compact")
    stores_only_some = isinstance(learnt, int) and learnt > len(file.measured)
    is_other_card = isinstance(others := about.get("other_cards"), list) and digest in others
    if is_other_card or is_compact or learnt_others(file) or (stores_only_some and is_stored.any()):
        if isinstance(split, dict) and split.get("share"):
            held_out = evaluation.scored_part(dataset, file, held_out_only=True).scored
            return ScoredPart(held_out.where(~_among(held_out, set(file.measured))), "held_out")
        if is_other_card:
            return nothing
        warnings.warn(
            f"{role.upper()} holds no shapes out and does not store all its training problems, "
            "so the comparison is fair only if these timings are of new shapes",
            stacklevel=2,
        )
    return ScoredPart(timings.where(~is_stored), "all", None, int(is_stored.sum()))


def _in_both(one: Timings, other: Timings) -> set[Any]:
    return set(one.problems) & set(other.problems)


def _among(timings: Timings, problems: set[Any]) -> np.ndarray:
    return np.array([problem in problems for problem in timings.problems], bool)


def _evaluation(scores: Scores, file: SelectorFile, part: ScoredPart) -> Report:
    figures = evaluation.report(scores, len(part.scored.problems), part.name)
    figures |= evaluation.prediction_error(scores, file)
    if others := evaluation.score_without_gpu(scores.timings, file):
        figures["baselines"] = {name: each.summary() for name, each in others.items()}
    return figures | ({"trained_on": part.trained_on} if part.trained_on else {})


def _picks(timings: Timings, file: SelectorFile) -> list[list[str]]:
    """By name, since a first choice may be an instance that the timings do not have."""
    selector = Selector(file)
    return [
        [each.name for each in selector.ranking(problem, top=1, baseline=baseline)]
        for problem, baseline in zip(timings.problems, timings.baselines, strict=True)
    ]


def _largest(gain: np.ndarray, scores: dict[str, Scores]) -> list[Report]:
    timings = scores["a"].timings
    sides = {role: (its.picked, its.us(its.picked), its.efficiency) for role, its in scores.items()}
    return [
        {"problem": str(timings.problems[row])}
        | {
            role: {
                "picked": timings.instances[picked[row]].name,
                "picked_us": float(us[row]),
                "efficiency": float(efficiency[row]),
            }
            for role, (picked, us, efficiency) in sides.items()
        }
        for row in np.argsort(-gain, kind="stable")[:_MOST_LISTED]
        if gain[row] > 0
    ]
