"""A model among the instances of its selector file, of which it may not know all."""

import math
from collections.abc import Sequence

import numpy as np

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR_FAMILY, Instance
from gemmpick.core.key import Key
from gemmpick.core.problem import Problem
from gemmpick.selector.model import Model
from gemmpick.selector.predictor import Predictor


class Ranker:
    def __init__(self, model: Model, instances: Sequence[Instance]) -> None:
        self.model = model
        position_of = {instance.name: position for position, instance in enumerate(instances)}
        self._column_of = {name: column for column, name in enumerate(model.instances)}
        self.positions = np.array([position_of[name] for name in model.instances])
        self._columns = np.full(len(instances), -1)
        self._columns[self.positions] = range(len(self.positions))
        self.is_vendor = np.array([instances[at].family == VENDOR_FAMILY for at in self.positions])
        self.predictor = Predictor(model, self.is_vendor)

    def ranked(self, problem: Problem | Key, gpu: Gpu, legal: list[int]) -> list[int]:
        """The positions `legal`, best first, and then again, for those that it does not know."""
        if len(columns := self._known(legal)) < 2:
            return [*self.positions[columns].tolist(), *legal]
        pairs = self.predictor.features.of_one(problem, gpu, columns)
        costs = self.predictor.scored(pairs, self.model.shortlist).costs
        return self.positions[columns[costs.argsort(kind="stable")]].tolist() + legal

    def predicted_us(
        self, problem: Problem | Key, gpu: Gpu, legal: list[int], instances: Sequence[Instance]
    ) -> list[float]:
        """NaN for one that is not among `legal`, or that the model does not know."""
        if not len(columns := self._known(legal)):
            return [math.nan] * len(instances)
        asked = [self._column_of.get(instance.name, -1) for instance in instances]
        pairs = self.predictor.features.of_one(problem, gpu, columns)
        log_us = self.predictor.scored(pairs, 0, np.isin(columns, asked)).log_us
        found = dict(zip(columns.tolist(), np.exp(log_us).tolist(), strict=True))
        return [found.get(column, math.nan) for column in asked]

    def _known(self, positions: list[int]) -> np.ndarray:
        columns = self._columns[positions]
        return np.sort(columns[columns >= 0])
