"""The decision tree of a compact selector, which picks without NumPy."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from gemmpick.core.formulas import Formula, traced
from gemmpick.core.gpu import Gpu
from gemmpick.core.problem_features import dense_features
from gemmpick.core.steps import GPU, NUMBER, OPERATIONS, Step, check_steps, needed_for, read_input


class Tree(NamedTuple):
    """The splits of a binary tree, one entry each; the root is split 0.

    Split `i` goes to `left[i]` when feature number `feature[i]` is at most `threshold[i]`, and
    otherwise to `right[i]`. A child `c >= 0` is a later split (`c > i`, so every walk ends). A
    child `c < 0` is a leaf, whose ranking is number `~c`. With no splits, ranking 0 holds always.
    """

    feature: tuple[int, ...] = ()
    threshold: tuple[float, ...] = ()
    left: tuple[int, ...] = ()
    right: tuple[int, ...] = ()
    names: tuple[str, ...] = ()  # of the features
    places: tuple[int, ...] = ()  # of each feature in `steps`
    steps: tuple[Step, ...] = ()

    @classmethod
    def of(cls, *splits: Any, features: Mapping[str, Formula]) -> "Tree":
        """From the four arrays of the splits, which number the `features` in order."""
        steps, places = traced(list(features.values()))
        return cls._make([*(splits or [()] * 4), tuple(features), tuple(places), steps])

    @classmethod
    def of_dense(cls, *splits: Any, names: Sequence[str]) -> "Tree":
        """As files of versions 1 and 2 give it, with the names of features and no steps."""
        known = dense_features() if names else {}
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"its tree splits on the unknown feature {unknown[0]!r}")
        return cls.of(*splits, features={name: known[name] for name in names})

    @property
    def root(self) -> int:
        return 0 if self.feature else ~0

    def check(self, rankings: int) -> None:
        """Raises ValueError unless every walk ends at one of so many rankings."""
        splits = len(self.feature)
        if not splits == len(self.threshold) == len(self.left) == len(self.right):
            raise ValueError("the tree's arrays differ in length")
        if max(self.feature, default=-1) >= len(self.names):
            raise ValueError("a split is on a feature that has no name")
        check_steps(self.steps, {})
        is_step = [type(place) is int and 0 <= place < len(self.steps) for place in self.places]
        if is_step != [True] * len(self.names):
            raise ValueError("a feature of the tree is none of its steps")
        if not all(map(math.isfinite, self.threshold)):
            raise ValueError("a threshold is not finite")
        for children in (self.left, self.right):
            for split, child in enumerate(children):
                if not (split < child < splits or -rankings <= child < 0):
                    place = "back to an earlier one" if 0 <= child <= split else "outside the tree"
                    raise ValueError(f"a split leads {place}")


# The slot that a step fills, its function, and the slots of its operands.
_Work = tuple[int, Callable[..., float], Sequence[int]]


class TreeWalker:
    """Computes a feature only when a split asks for it, since a walk needs few of them.

    A walk has a list of values with a slot for each step, then for each input, then for the card.
    """

    def __init__(self, tree: Tree, input_names: Sequence[str]) -> None:
        self._tree, self._input_names = tree, input_names
        self._start = [step[1] if step[0] == NUMBER else None for step in tree.steps]
        self._asked = [tree.places[feature] for feature in tree.feature]
        self._work: dict[int, list[_Work]] = {}

    def leaf(self, inputs: Sequence[Any], gpu: Gpu, path: list[Any] | None = None) -> int:
        """The number of the ranking. Each split passed is added to `path`, with its feature."""
        values: list[Any] = [*self._start, *inputs, gpu]
        tree, asked = self._tree, self._asked
        node, threshold, left, right = tree.root, tree.threshold, tree.left, tree.right
        while node >= 0:
            value = values[asked[node]]
            if value is None:
                value = self._computed(asked[node], values)
            if path is not None:
                path.append((node, value))
            node = left[node] if value <= threshold[node] else right[node]
        return ~node

    def _computed(self, place: int, values: list[Any]) -> float:
        if place not in self._work:
            steps = self._tree.steps
            needed = (at for at in needed_for(steps, [place]) if steps[at][0] != NUMBER)
            self._work[place] = [(at, *self._call(*steps[at])) for at in needed]
        for at, function, operands in self._work[place]:
            if values[at] is not None:
                continue
            if len(operands) == 2:  # these two cases are twice as quick as the general call
                values[at] = function(values[operands[0]], values[operands[1]])
            elif len(operands) == 1:
                values[at] = function(values[operands[0]])
            else:
                values[at] = function(*[values[operand] for operand in operands])
        return values[place]

    def _call(self, name: str, *operands: Any) -> tuple[Callable[..., float], Sequence[int]]:
        if name in OPERATIONS:
            return OPERATIONS[name].on_floats, operands
        if name == GPU:
            return lambda gpu: float(getattr(gpu, operands[0])), [-1]
        slot = len(self._start) + self._input_names.index(operands[0])
        return (lambda value: read_input(value, operands[1])) if operands[1:] else read_input, [
            slot
        ]
