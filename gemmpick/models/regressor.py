"""Fitting the model that a selector ships: a cost model, XGBoost on its errors, and a network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import xgboost

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.problem import Problem
from gemmpick.dataset.kinds import kinds_of
from gemmpick.kernels import operation_of
from gemmpick.models.boosting import NO_TREES, fit_forest
from gemmpick.models.costs import fit_costs
from gemmpick.models.network import fit_network
from gemmpick.models.rows import TrainingRows
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.timings import Timings, is_vendor, legal_pairs
from gemmpick.selector.model import Model
from gemmpick.selector.predictor import Predictor


@dataclass(frozen=True)
class Regressor:
    """A model, beside the instances that are its columns and the card that it is asked about."""

    model: Model
    booster: xgboost.Booster  # the trees that were added last
    instances: list[Instance]
    gpu: Gpu

    @classmethod
    def fit(cls, timings: Timings, gpu: Gpu, settings: TrainingSettings) -> Regressor:
        instances, operation = timings.instances, operation_of(timings.problems[0])
        best_us = timings.time_us.min(axis=1)
        features = operation.features(
            timings.problems, best_us, instances, gpu, settings.vendor_margin
        )
        model = Model(
            gpu.name,
            tuple(kinds_of(timings.problems)[0]),
            tuple(instance.name for instance in instances),
            features,
            fit_costs(features, timings, gpu),
            NO_TREES,
            None,
            settings.shortlist,
            settings.doubt,
            settings.most_doubt,
        )
        rows = TrainingRows.of(timings, Predictor(model, is_vendor(instances)), gpu)
        enough = operation.rows_for_full_training
        if steps := int(settings.network_steps * min(1, len(rows.log_us) / enough)):
            network = fit_network(rows, len(features.named), len(instances), steps, settings)
            model = replace(model, network=network)
        forest, booster = fit_forest(rows, model.input_names, settings)
        return cls(replace(model, forest=forest), booster, instances, gpu)

    @property
    def predictor(self) -> Predictor:
        return Predictor(self.model, is_vendor(self.instances))

    def without_network(self) -> Regressor:
        return replace(self, model=replace(self.model, network=None))

    def log_times(
        self, problems: Sequence[Problem], columns: Sequence[int], shortlist: int | None = None
    ) -> np.ndarray:
        """Predicted log microseconds of the instances at `columns`; infinite where not legal.

        With `shortlist`, the cost model alone answers for all but so many of each problem's best.
        """
        legal = legal_pairs(problems, self.instances)
        scored = self.predictor.of_many(problems, self.gpu, legal, shortlist or len(self.instances))
        return scored.log_us[:, list(columns)]
