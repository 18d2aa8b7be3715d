"""Fitting the model that a selector ships: a cost model, XGBoost on its errors, and a network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import xgboost

from gemmpick.core.features import Features
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.dataset.kinds import kinds_of
from gemmpick.kernels import operation_of
from gemmpick.models.boosting import NO_TREES, fit_forest
from gemmpick.models.costs import fit_costs
from gemmpick.models.curve import LearningCurve
from gemmpick.models.network import FRESH_RATE, RETRAINING_RATE, trained, untrained
from gemmpick.models.rows import TrainingRows
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.start import Start, shortened
from gemmpick.models.timings import CardTimings, Timings, legal_pairs
from gemmpick.selector.model import Model, Shortlist
from gemmpick.selector.predictor import Predictor, Scored
from gemmpick.selector.ranges import ranges_of


@dataclass(frozen=True)
class Regressor:
    """A model, beside the instances that are its columns and the card that it is asked about."""

    model: Model
    booster: xgboost.Booster  # the trees that were added last
    instances: list[Instance]
    gpu: Gpu
    curves: Mapping[str, LearningCurve] = field(default_factory=dict)  # by learner

    @classmethod
    def fit(
        cls,
        timings: Timings,
        gpu: Gpu,
        settings: TrainingSettings,
        other_cards: Sequence[CardTimings] = (),
        start: Start | None = None,
    ) -> Regressor:
        """`other_cards` have the same columns. Their rows are learnt too."""
        instances, operation = timings.instances, operation_of(timings.problems[0])
        model, rows = cost_model_and_rows([CardTimings(timings, gpu), *other_cards], settings)
        enough = operation.rows_for_full_training
        steps = int(settings.network_steps * min(1, len(rows.log_us) / enough))
        sizes = len(model.features.named), len(model.costs.rows)
        network, rate = untrained(rows, *sizes, steps, settings.seed), FRESH_RATE
        if start:
            network, rate = start.network_like(network, model), RETRAINING_RATE
            new = start.share_new(model, rows, CardTimings(timings, gpu))
            settings, steps = shortened(settings, steps, new)
        curves = {"trees": LearningCurve(settings.rounds), "network": LearningCurve(steps)}
        with ThreadPoolExecutor(1) as thread:  # the network keeps to one core
            trees = thread.submit(fit_forest, rows, model.input_names, settings, curves["trees"])
            if steps:
                network = trained(network, rows, steps, settings, rate, curves["network"])
                model = replace(model, network=network)
            forest, booster = trees.result()
        return cls(replace(model, forest=forest), booster, instances, gpu, curves)

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.model, self.instances)

    def without_network(self) -> Regressor:
        return replace(self, model=replace(self.model, network=None))

    def predicted(
        self,
        problems: Sequence[Any],
        shortlist: Shortlist | None = None,
        baselines: Sequence[Instance | None] = (),
    ) -> Scored:
        """By problem and instance, and infinite where the pair is not legal.

        Past a problem's shortlist, by default that of a pick, only the estimate answers.
        """
        legal, sizes = legal_pairs(problems, self.instances), shortlist or self.model.shortlist
        return self.predictor.of_many(problems, self.gpu, legal, sizes, baselines)


def features_on(gpu: Gpu, timings: Timings, settings: TrainingSettings) -> Features:
    """For the problems and instances of `timings`, with the rates of `gpu`."""
    problems, margin = timings.problems, settings.vendor_margin
    operation = operation_of(problems[0])
    return operation.features(problems, timings.best_us, timings.instances, gpu, margin)


def cost_model_and_rows(
    cards: Sequence[CardTimings], settings: TrainingSettings
) -> tuple[Model, TrainingRows]:
    """A model for the first card, as yet with no trees or network, and what they are to learn."""
    timings, gpu = cards[0]
    described = [(features_on(card.gpu, timings, settings), card) for card in cards]
    model = Model(
        gpu.name,
        tuple(kinds_of(timings.problems)[0]),
        tuple(instance.name for instance in timings.instances),
        described[0][0],
        fit_costs(described),
        NO_TREES,
        None,
        Shortlist(),
        settings.doubt,
        settings.most_doubt,
        any(any(card.timings.baselines) for card in cards),
        ranges_of(problem for card in cards for problem in card.timings.problems),
        settings.far_margin,
    )
    rows = [
        TrainingRows.of(
            card.timings, Predictor(replace(model, features=own), timings.instances), card.gpu
        )
        for own, card in described
    ]
    return model, TrainingRows.joined(rows)
