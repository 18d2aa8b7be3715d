"""A model among the instances of its selector file, of which it may not know all."""

import math
from collections.abc import Sequence

import numpy as np

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.operation import AnyProblem
from gemmpick.selector.model import Model, Shortlist
from gemmpick.selector.predictor import Predictor, first_in_order


class Scorer:
    """A column numbers an instance in the model, and a position in the file.

    `legal` is a set of positions from `gemmpick.selector.filtering`.
    """

    def __init__(self, model: Model, instances: Sequence[Instance]) -> None:
        self.model, self._count = model, len(instances)
        position_of = {instance.name: position for position, instance in enumerate(instances)}
        self._column_of = {name: column for column, name in enumerate(model.instances)}
        self.positions = np.array([position_of[name] for name in model.instances])
        self.predictor = Predictor(model, [instances[at] for at in self.positions])

    def order(
        self, problem: AnyProblem, gpu: Gpu, legal: int, top: int | None, baseline: Instance | None
    ) -> list[int]:
        """The positions of the `top` legal instances that the model knows, best first."""
        columns = self._columns(legal)
        if len(columns) > 1:
            pairs = self.predictor.features.of_one(problem, gpu, columns, baseline)
            costs = self.predictor.scored(pairs, self.model.shortlist).costs
            columns = columns[first_in_order(costs[: len(columns)], top)]
        return self.positions[columns].tolist()

    def predicted_us(
        self,
        problem: AnyProblem,
        gpu: Gpu,
        legal: int,
        instances: Sequence[Instance],
        baseline: Instance | None = None,
    ) -> list[float]:
        """NaN for one that is not legal, or that the model does not know."""
        if not len(columns := self._columns(legal)):
            return [math.nan] * len(instances)
        asked = [self._column_of.get(instance.name, -1) for instance in instances]
        pairs = self.predictor.features.of_one(problem, gpu, columns, baseline)
        is_asked = np.isin(pairs.instance_at, asked)
        log_us = self.predictor.scored(pairs, Shortlist.of_all(0), is_asked).log_us
        found = dict(zip(pairs.instance_at.tolist(), np.exp(log_us).tolist(), strict=True))
        return [found.get(column, math.nan) for column in asked]

    def leads(
        self, problem: AnyProblem, gpu: Gpu, legal: int, pick: Instance, rival: Instance
    ) -> tuple[float, float, float | None, float]:
        """The logarithm of the rival's time over the pick's, by the model, by its trees and by its
        network. Last comes the rival's margin."""
        pairs = self.predictor.features.of_one(problem, gpu, self._columns(legal))
        both = np.searchsorted(pairs.instance_at, [self._column_of[x.name] for x in (pick, rival)])
        is_asked = np.isin(np.arange(len(pairs.instance_at)), both)
        log_us, costs, apart = self.predictor.scored(pairs, self.model.shortlist, is_asked)
        lead, gap = (float(each[both[1]] - each[both[0]]) for each in (log_us, apart))
        margin = float(log_us[both[1]] - costs[both[1]])
        if not (network := self.model.network):
            return lead, lead, None, margin
        return lead, lead - network.share * gap, lead + (1 - network.share) * gap, margin

    def _columns(self, legal: int) -> np.ndarray:
        packed = np.frombuffer(legal.to_bytes(self._count // 8 + 1, "little"), np.uint8)
        return np.flatnonzero(
            np.unpackbits(packed, bitorder="little").view(bool).take(self.positions)
        )
