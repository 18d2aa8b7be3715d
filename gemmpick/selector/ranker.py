"""Ranking for any operation: filter the instances, put them in order, and take the best."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.steps import input_names, inputs_of
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.filtering import Filter
from gemmpick.selector.tree import TreeWalker

if TYPE_CHECKING:  # a tree picks without NumPy
    from gemmpick.selector.nearest import Neighbours
    from gemmpick.selector.scorer import Scorer

MEASURED, TWIN, NEAREST, MODEL, TREE = "measured", "twin", "nearest", "model", "tree"


class Ranker:
    def __init__(self, file: SelectorFile) -> None:
        self.file = file
        self.filter = Filter(file.instances, input_names(file.keys))
        self.walker = TreeWalker(file.tree, input_names(file.keys))
        self._scorers: dict[int, Scorer] = {}

    def ranked(
        self, problem: Any, gpu: Gpu, top: int | None, baseline: Instance | None = None
    ) -> list[tuple[Instance, str]]:
        """The legal instances, best first, each with what gave it its place.

        Where the vendor's kernel is known to be wrong, it is ranked only if nothing else can run.
        """
        inputs, found = inputs_of(problem), []
        left = self.filter.legal(problem, inputs, gpu)
        if baseline and baseline.legality.kinds == () and VENDOR in self._positions:
            left = left & ~(1 << self._positions[VENDOR]) or left
        for basis, order in self._orders(problem, inputs, gpu, left, top, baseline) if left else ():
            for position in order:
                if left >> position & 1:
                    left ^= 1 << position
                    found.append((self.file.instances[position], basis))
                    if len(found) == top or not left:
                        return found
        return found

    def predicted_us(
        self,
        problem: Any,
        gpu: Gpu,
        instances: Sequence[Instance],
        baseline: Instance | None = None,
    ) -> list[float] | None:
        if not (scorer := self.scorer_for(problem)):
            return None
        legal = self.filter.legal(problem, inputs_of(problem), gpu)
        return scorer.predicted_us(problem, gpu, legal, instances, baseline)

    def scorer_for(self, problem: Any) -> Scorer | None:
        """Of the first of the file's models that serves the problem."""
        for number, model in enumerate(self.file.models):
            if problem.kind in model.kinds:
                if number not in self._scorers:
                    from gemmpick.selector.scorer import Scorer

                    self._scorers[number] = Scorer(model, self.file.instances)
                return self._scorers[number]
        return None

    def _orders(
        self,
        problem: Any,
        inputs: Sequence[Any],
        gpu: Gpu,
        legal: int,
        top: int | None,
        baseline: Instance | None,
    ) -> Iterator[tuple[str, Sequence[int]]]:
        """Lists of positions, the most trusted first. Each is computed only if it is reached."""
        file = self.file
        if file.measured and problem in file.measured:
            winner = file.measured[problem]
            if baseline and file.instances[winner] == VENDOR and baseline in self._positions:
                yield TWIN, [self._positions[baseline]]  # the same kernel, by a quicker launch
            yield MEASURED, [winner]
        if file.nearest and file.measured:
            yield NEAREST, self.neighbours.order(problem)
        if file.models and (scorer := self.scorer_for(problem)):
            yield MODEL, scorer.order(problem, gpu, legal, top, baseline)
        yield TREE, file.rankings[self.walker.leaf(inputs, gpu)]
        yield TREE, file.fallback

    @cached_property
    def _positions(self) -> dict[Instance, int]:
        return {instance: position for position, instance in enumerate(self.file.instances)}

    @cached_property
    def neighbours(self) -> Neighbours:
        from gemmpick.selector.nearest import Neighbours

        return Neighbours(self.file.measured)
