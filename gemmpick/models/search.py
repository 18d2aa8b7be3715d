"""Trying hyperparameters on validation shapes, which are taken from the training shapes."""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.problem import Problem
from gemmpick.models.fitting import fit
from gemmpick.models.other_cards import without_held_out
from gemmpick.models.scoring import Scores
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.split import FEWEST_SHAPES, Split
from gemmpick.models.timings import CardTimings, Timings


class SearchTrial(NamedTuple):
    settings: TrainingSettings
    validation: dict[str, Any]


def search(
    training: Timings,
    typical: Sequence[Problem],
    gpu: Gpu,
    split: Split,
    tried: Iterable[TrainingSettings],
    other_cards: Sequence[CardTimings] = (),
) -> list[SearchTrial]:
    """Each trial is fitted as the final selector will be, but sees no validation shape."""
    inner = split.for_validation(training.problems)
    if not inner.share:
        raise InputError(f"--search needs at least {FEWEST_SHAPES} distinct training shapes")
    held_out = inner.held_out(training.problems)
    learnt, validation = training.where(~held_out), training.where(held_out)
    typical = list(compress(typical, ~inner.held_out(typical)))
    others = without_held_out(other_cards, inner)

    def trial(settings: TrainingSettings) -> SearchTrial:
        file = fit(learnt, training, gpu, settings, typical, others).file
        return SearchTrial(settings, Scores.of_selector(validation, file).summary())

    return list(map(trial, tried))


def settings_near(first: TrainingSettings) -> Iterator[TrainingSettings]:
    """An endless series of random settings near `first`, which starts with `first` itself."""
    draw = random.Random(first.seed)

    def scaled(value: float, most: float) -> float:
        return float(f"{value * most ** draw.uniform(-1, 1):.2g}")

    yield first
    while True:
        yield first._replace(
            rounds=max(1, round(scaled(first.rounds, 2))),
            depth=max(1, first.depth + draw.randint(-2, 2)),
            learning_rate=min(1, scaled(first.learning_rate, 2)),
            near_best=scaled(first.near_best, 3),
            noise=scaled(first.noise, 3),
            lookahead=scaled(first.lookahead, 3) if first.compact else first.lookahead,
        )
