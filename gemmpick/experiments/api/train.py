from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gemmpick import extras
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.experiments.api.inputs import (
    File,
    SelectorLike,
    TimingsLike,
    dataset_of,
    files_among,
    listed,
    within,
)
from gemmpick.experiments.api.progress import QUIET, Progress
from gemmpick.experiments.api.results import Evaluation, TrainResult, kept_on_error
from gemmpick.experiments.api.stored_selectors import file_of
from gemmpick.files import check_destination

MOST_SEED, MOST_TRIES = 2**31 - 1, 1000
_FIGURES = ("sms", "bandwidth_gbs", "tflops", "shared_bytes")


def train(
    *datasets: TimingsLike,
    out: File | None = None,
    start: SelectorLike | None = None,
    tracking_uri: str | None = None,
    run_name: str | None = None,
    tags: Mapping[str, object] | None = None,
    experiment: str | None = None,
    split: str = "mnk",
    holdout: float = 0.15,
    seed: int = 0,
    search: int = 0,
    thorough: bool = False,
    compact: bool = False,
    other_card: TimingsLike | None = None,
    gpu: str | None = None,
    sms: int | None = None,
    bandwidth_gbs: float | None = None,
    tflops: float | None = None,
    shared_bytes: int | None = None,
    progress: Progress = QUIET,
) -> TrainResult:
    """Train a selector, score it on held-out shapes, and log the run to MLflow.

    With no dataset, the bundled H100 one is used, and the H200's as `other_card`. With no `out`,
    only the run holds the file. `start` is a selector to continue from, which may be `runs:/ID`.
    """
    within("--seed", seed, 0, MOST_SEED)
    within("--search", search, 0, MOST_TRIES)
    if experiment is not None and not experiment.strip():
        raise InputError("--experiment needs a name")
    if search and start is not None:
        raise InputError(
            "--search cannot be used with --from, whose selector has learnt the validation shapes"
        )
    extras.require("train")
    from gemmpick.dataset import BUNDLED, BUNDLED_OTHER_CARD
    from gemmpick.experiments.tracking.labels import Labels, RunInput
    from gemmpick.experiments.tracking.tracker import Tracker
    from gemmpick.models import training
    from gemmpick.models.settings import THOROUGH, TrainingSettings
    from gemmpick.models.split import Split
    from gemmpick.selector import Selector
    from gemmpick.tune import user_selectors

    sources = [each for given in datasets for each in listed(given)] if datasets else [BUNDLED]
    others = [] if datasets else [BUNDLED_OTHER_CARD]
    if other_card is not None:
        others = listed(other_card)
    labels = Labels.checked(run_name, tags)
    shapes = Split.checked(split, holdout, seed)
    if path := None if out is None else Path(out):
        check_destination("--out", path, files_among([*sources, *others, start]))
    earlier = None if start is None else file_of(start, tracking_uri)
    dataset = dataset_of(sources, gpu, sms)
    figures = zip(_FIGURES, (sms, bandwidth_gbs, tflops, shared_bytes), strict=True)
    given = {field: value for field, value in figures if value is not None}
    card = _card(dataset.gpu, gpu, given, progress)
    tracker = Tracker(tracking_uri, experiment=experiment)

    progress.say(
        f"Training on {len(dataset.rows):,} measurements (problems: {len(dataset.problems):,}, "
        f"instances: {len(dataset.instances):,}) ..."
    )
    settings = (THOROUGH if thorough else TrainingSettings())._replace(seed=seed, compact=compact)
    other_cards = [dataset_of([each], None, None) for each in others]
    trained = training.train(dataset, card, shapes, settings, search, other_cards, earlier)
    if path:
        user_selectors.write(trained.file, path)
    result = TrainResult(Selector(trained.file), Evaluation(trained.report), None, path)
    with kept_on_error(result):
        inputs = [RunInput(dataset, files_among(sources))] + [
            RunInput(timings, files_among([source]), "other card")
            for timings, source in zip(other_cards, others, strict=True)
        ]
        return replace(result, run_id=tracker.log(trained, path, labels, inputs))


def _card(
    measured: Gpu | None, name: str | None, figures: dict[str, Any], progress: Progress
) -> Gpu:
    """The dataset's own card, or the one that the options describe."""
    from gemmpick.selector import cards

    if measured:
        if figures or (name and cards.named(name, [measured]) != measured):
            raise InputError(
                f"the dataset was measured on {measured.name}: options that describe a card are "
                "for timings tables only"
            )
        return measured
    for field, value in figures.items():
        if not (math.isfinite(value) and value >= 0.001):
            raise InputError(f"{_option(field)} must be a positive number, not {value}")
    if known := name and cards.named(name):
        return known._replace(**figures)
    if assumed := [f"{_option(f)} {getattr(cards.H100, f)}" for f in _FIGURES if f not in figures]:
        reason = f"the card {name!r} is not known" if name else "no --gpu was named"
        progress.note(f"{reason}: assuming an H100's {' '.join(assumed)}")
    return cards.H100._replace(name=name or "unnamed GPU", capability=0, **figures)


def _option(field: str) -> str:
    return "--" + field.replace("_", "-")
