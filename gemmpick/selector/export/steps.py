"""A model's feature steps as source text. No name from the file is written, only numbers."""

from collections.abc import Iterable, Iterator

from gemmpick.core.features import Features
from gemmpick.core.gpu import Gpu
from gemmpick.core.steps import (
    GPU,
    INSTANCE,
    KEY,
    NUMBER,
    OPERATIONS,
    PROBLEM,
    PROBLEM_INPUTS,
    SOURCES,
    by_instance,
)


class StepWriter:
    """The text reads `inputs`, the problem's, and `own`, the instance's parameters.

    A step that needs no instance is kept in `shared`, and any other in a variable.
    """

    def __init__(self, features: Features, gpu: Gpu, language: str) -> None:
        self._features, self._gpu, self._language = features, gpu, language
        self._by_instance = by_instance(features.steps)

    def shared(self) -> Iterator[tuple[str, str]]:
        """Assignments, as a target and an expression."""
        for place, depends in enumerate(self._by_instance):
            if not depends and self._features.steps[place][0] not in SOURCES:
                yield self.value(place), self._expression(place)

    def for_instance(self, results: Iterable[int]) -> Iterator[tuple[str, str]]:
        """The assignments that `results` need."""
        steps, needed = self._features.steps, set(results)
        for place in reversed(range(len(steps))):
            if place in needed and steps[place][0] not in SOURCES:
                needed.update(steps[place][1:])
        for place in sorted(needed):
            if self._by_instance[place] and steps[place][0] not in SOURCES:
                yield self.value(place), self._expression(place)

    def value(self, place: int) -> str:
        name, first, *_ = self._features.steps[place]
        if name == NUMBER:
            return f"({first!r})"
        if name == GPU:
            return repr(float(getattr(self._gpu, first)))
        if name == PROBLEM:
            return f"inputs[{PROBLEM_INPUTS.index(first)}]"
        if name == KEY:
            return f"inputs[{sum(step[0] == KEY for step in self._features.steps[:place])}]"
        if name == INSTANCE:
            return f"own[{list(self._features.parameters).index(first)}]"
        return f"step{place}" if self._by_instance[place] else f"shared[{place}]"

    def _expression(self, place: int) -> str:
        name, *operands = self._features.steps[place]
        return getattr(OPERATIONS[name], self._language).format(*map(self.value, operands))
