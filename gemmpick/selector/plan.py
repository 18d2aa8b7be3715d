"""One pick: walk the tree, then go down the leaf's ranking to an instance that is legal."""

from collections.abc import Iterable, Sequence
from math import floor
from typing import Any

from gemmpick.problem import (
    VENDOR,
    VENDOR_FAMILY,
    Gpu,
    Instance,
    Problem,
    Quantities,
    form_of,
    quantity_values,
)
from gemmpick.selector.features import NAMES, problem_features, shape_features
from gemmpick.selector.file import SelectorFile

Bounds = tuple[tuple[int, int, int], ...]  # (position in Quantities, least, most)


class Tables:
    """A selector file, arranged for walking. The exports write out the same tables."""

    def __init__(self, file: SelectorFile) -> None:
        self.file = file
        self.root = 0 if file.tree.feature else ~0
        self.linked = self._linked()
        self.bounds: list[Bounds] = [
            tuple((Quantities._fields.index(name), least, most) for name, least, most in bounds)
            for bounds in (instance.legality.bounds for instance in file.instances)
        ]
        vendors = [p for p in file.fallback if file.instances[p].family == VENDOR_FAMILY]
        # The position of the answer when no instance is legal.
        self.vendor = min(vendors, key=lambda p: file.instances[p] != VENDOR, default=None)
        self.covered = _covered_kinds(file.instances)
        self._open: dict[tuple[str, str, Gpu], list[Bounds | None]] = {}

    @property
    def splits(self) -> list[tuple[int, float, int, int]]:
        """Each split's position in NAMES, threshold and children."""
        tree = self.file.tree
        features = map([NAMES.index(name) for name in tree.names].__getitem__, tree.feature)
        return list(zip(features, tree.threshold, tree.left, tree.right, strict=True))

    def open_to(self, layout: str, dtype: str, gpu: Gpu) -> list[Bounds | None]:
        """Each instance's bounds, or None where the layout, dtype or card rules it out."""
        if (key := (layout, dtype, gpu)) not in self._open:
            legalities = (instance.legality for instance in self.file.instances)
            self._open[key] = [
                bounds
                if legal.fits(gpu) and (legal.kinds is None or key[:2] in legal.kinds)
                else None
                for legal, bounds in zip(legalities, self.bounds, strict=True)
            ]
        return self._open[key]

    def _linked(self) -> Any:
        """The root of the tree in the form that is quickest to walk.

        A split is a list that holds its children, and a leaf is its ranking. A whole feature gets
        a whole threshold, because comparing an int with a float is slow.
        """
        whole = [type(x) is int for x in problem_features(Problem(1, 1, 1), self.file.gpu)]
        splits = self.splits
        # Leaf ~i is at index ~i.
        nodes: list[Any] = [*splits, *reversed(self.file.rankings)]
        for split in reversed(range(len(splits))):
            feature, threshold, left, right = splits[split]
            limit = floor(threshold) if whole[feature] else threshold
            nodes[split] = [feature, limit, nodes[left], nodes[right]]
        return nodes[self.root]


def _covered_kinds(instances: Iterable[Instance]) -> set[tuple[str, str]] | None:
    """The layouts and dtypes on which there is a choice to make; None for all."""
    covered: set[tuple[str, str]] = set()
    for instance in instances:
        if instance.legality.kinds is None and instance.family != VENDOR_FAMILY:
            return None
        covered.update(instance.legality.kinds or ())
    return covered


class Plan:
    """A selector narrowed to one card, and to all of a problem but its sizes."""

    def __init__(self, tables: Tables, problem: Problem, gpu: Gpu | None) -> None:
        """`gpu` is None for a card that the selector does not serve."""
        self.tables, self.problem, self.gpu = tables, problem, gpu
        self._form = form_of(problem)
        self._sms = (gpu or tables.file.gpu).sms
        self._instances = tables.file.instances
        self._bounds: Sequence[Bounds | None] = [None] * len(self._instances)
        if gpu:
            self._bounds = tables.open_to(problem.layout, problem.dtype, gpu)

    def best(self, m: int, n: int, k: int, batch: int) -> Instance:
        numbers = quantity_values(m, n, k, batch, self._form)
        ranking = self._ranking(numbers)
        return (
            self._first_legal(ranking, numbers)
            or self._first_legal(self.tables.file.fallback, numbers)
            or self._vendor(m, n, k, batch)
        )

    def legal(self, m: int, n: int, k: int, batch: int) -> list[Instance]:
        """Every instance that can run these sizes, best first."""
        numbers = quantity_values(m, n, k, batch, self._form)
        ranking = self._ranking(numbers)
        remaining = iter(dict.fromkeys(ranking + self.tables.file.fallback))
        found = []
        while instance := self._first_legal(remaining, numbers):
            found.append(instance)
        return found

    def ranked(self, m: int, n: int, k: int, batch: int) -> list[Instance]:
        return self.legal(m, n, k, batch) or [self._vendor(m, n, k, batch)]

    def sized(self, m: int, n: int, k: int, batch: int) -> Problem:
        problem = self.problem._replace(m=m, n=n, k=k, batch=batch)
        return problem.aligned(problem.alignment) if problem.alignment else problem

    def _ranking(self, numbers: tuple[int, ...]) -> tuple[int, ...]:
        features = shape_features(numbers, self._form, self._sms)
        node = self.tables.linked
        while type(node) is list:
            feature, threshold, left, right = node
            node = left if features[feature] <= threshold else right
        return node

    def _first_legal(self, positions: Iterable[int], numbers: Sequence[int]) -> Instance | None:
        all_bounds = self._bounds
        for position in positions:
            bounds = all_bounds[position]
            if bounds is not None:
                for quantity, least, most in bounds:
                    if not least <= numbers[quantity] <= most:
                        break
                else:
                    return self._instances[position]
        return None

    def _vendor(self, m: int, n: int, k: int, batch: int) -> Instance:
        if self.tables.vendor is None:
            raise LookupError(
                f"no instance of this selector is known to run {self.sized(m, n, k, batch)}, and "
                "it has no vendor instance: run `gemmpick train` on timings of such problems"
            )
        return self._instances[self.tables.vendor]
