"""Steps as source text. No name from the file is written, only numbers."""

from collections.abc import Sequence

from gemmpick.core.formulas import Formula, traced
from gemmpick.core.gpu import Gpu
from gemmpick.core.steps import GPU, INSTANCE, NUMBER, OPERATIONS, Step, by_instance, needed_for


class Program:
    """All steps that need no instance are done once, into the array `shared`.

    It starts with the given numbers. An instance's steps also read `own`, its parameters.
    """

    def __init__(self, language: str, gpu: Gpu, given: int) -> None:
        self._language, self._gpu, self._given = language, gpu, given
        self._slots = {f"shared[{slot}]": slot for slot in range(given)}  # by expression
        self.assignments: list[str] = []
        self.inputs: dict[Step, str] = {}  # the text of each step that reads the problem

    @property
    def size(self) -> int:
        return self._given + len(self.assignments)

    def slot(self, expression: str) -> int:
        """Where `shared` holds its value."""
        if expression not in self._slots:
            self._slots[expression] = self._slots[f"shared[{self.size}]"] = self.size
            self.assignments.append(f"shared[{self.size}] = {expression}")
        return self._slots[expression]

    def slots(self, formulas: Sequence[Formula]) -> list[int]:
        return list(map(self.slot, self.written(*traced(formulas))[1]))

    def written(
        self, steps: Sequence[Step], results: Sequence[int], parameters: Sequence[str] = ()
    ) -> tuple[list[str], list[str]]:
        """The assignments that depend on the instance, and the text of each result."""
        is_own, texts, assignments = by_instance(steps), dict[int, str](), []
        for place in needed_for(steps, results):
            name, *operands = step = steps[place]
            if name == NUMBER:
                texts[place] = f"({operands[0]!r})"
            elif name == GPU:
                texts[place] = repr(float(getattr(self._gpu, operands[0])))
            elif name == INSTANCE:
                texts[place] = f"own[{parameters.index(operands[0])}]"
            elif name not in OPERATIONS:
                texts[place] = self.inputs.get(step, "0.0")  # no kind has a word that is not there
            else:
                form = getattr(OPERATIONS[name], self._language)
                expression = form.format(*(texts[operand] for operand in operands))
                if is_own[place]:
                    texts[place] = f"step{place}"
                    assignments.append(f"step{place} = {expression}")
                else:
                    texts[place] = f"shared[{self.slot(expression)}]"
        return assignments, [texts[place] for place in results]
