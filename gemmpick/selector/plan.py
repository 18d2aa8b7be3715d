"""One pick: keep the instances that are legal, rank them, and take the first."""

from collections.abc import Iterable, Iterator, Sequence

from gemmpick.core.dtypes import ITEM_BYTES, alignment_of
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.problem import MAX_SIZE, Problem
from gemmpick.core.quantities import form_of, quantity_values
from gemmpick.selector.features import (
    ORDINARY_BATCH,
    ORDINARY_SIDE,
    OUTPUTS,
    TILINGS,
    capped,
    edge_features,
    nonempty,
    trait_features,
    volume_features,
)
from gemmpick.selector.tables import (
    ASKED,
    FIRST_EDGE,
    FIRST_TILING,
    LEAF,
    UNLINKED,
    Candidate,
    Tables,
)

_Sizes = tuple[int, ...]  # m, n, k, batch
_Traits = tuple[tuple[float, ...], int]  # the values of TRAITS, and the mask of bounds broken

_TILINGS = {ASKED.index(name): tiling for name, tiling in TILINGS.items()}
_ALIGNMENTS = tuple(map(alignment_of, range(16)))  # by a size's last four bits


class PickPlan:
    """A selector narrowed to one card, and to all of a problem but its sizes."""

    def __init__(self, tables: Tables, problem: Problem, gpu: Gpu | None) -> None:
        """`gpu` is None for a card that the selector does not serve."""
        self.tables, self.problem, self.gpu = tables, problem, gpu
        self._form = form_of(problem)
        self._item_bytes = float(ITEM_BYTES[problem.dtype])
        self._out_bytes = float(ITEM_BYTES[problem.out_dtype])
        self._sms = (gpu or tables.file.gpu).sms
        self._candidates: Sequence[Candidate | None] = [None] * len(tables.bounds)
        if gpu:
            self._candidates = tables.open_to(problem.layout, problem.dtype, gpu)
        self.ranker = tables.ranker_for(problem.layout, problem.dtype) if gpu else None
        self._is_tree_alone = not (self.ranker or tables.file.measured)
        self._traits: dict[tuple[int, int, int], _Traits] = {}  # by the alignment of m, n and k

    def best(self, m: int, n: int, k: int, batch: int) -> Instance:
        """The first of `ranked`, by a short cut for a tree. Refuses sizes out of range."""
        if not self._is_tree_alone:
            return self.ranked(*Problem.checked(m, n, k, batch).sizes)[0]
        side = ORDINARY_SIDE
        if not (0 < m <= side and 0 < n <= side and 0 < k <= side and 0 < batch <= ORDINARY_BATCH):
            return self._best_of_any(m, n, k, batch)
        sizes = m, n, k, batch
        key = _ALIGNMENTS[m & 15], _ALIGNMENTS[n & 15], _ALIGNMENTS[k & 15]
        traits, broken = self._traits.get(key) or self._new_traits(key)
        values = volume_features(sizes, self._item_bytes, self._out_bytes) + traits
        for position in self._ranking(values, sizes, sizes):
            if candidate := self._candidates[position]:
                mask, bounds, instance = candidate
                if not mask & broken:
                    for volume, least, most in bounds:
                        if not least <= values[volume] <= most:
                            break
                    else:
                        return instance
        return self._first(self.tables.file.fallback, quantity_values(m, n, k, batch, self._form))

    def legal(self, m: int, n: int, k: int, batch: int) -> list[Instance]:
        """Every instance that can run these sizes, best first."""
        numbers = quantity_values(m, n, k, batch, self._form)
        problem, file = self.sized(m, n, k, batch), self.tables.file
        order = list(self._legal(dict.fromkeys(self._order(numbers)), numbers))
        if self.ranker and self.gpu:
            order = self.ranker.ranked(problem, self.gpu, order)
        if self.tables.neighbours:
            order = [*self._legal(self.tables.neighbours.order(problem), numbers), *order]
        if problem in file.measured:
            order = [*self._legal([file.measured[problem]], numbers), *order]
        return [file.instances[position] for position in dict.fromkeys(order)]

    def predicted_us(self, sizes: _Sizes, instances: Sequence[Instance]) -> list[float] | None:
        """None where no model serves the problem, and NaN for an instance that it does not know."""
        if not (self.ranker and self.gpu):
            return None
        m, n, k, batch = sizes
        numbers = quantity_values(m, n, k, batch, self._form)
        legal = list(self._legal(self.tables.file.fallback, numbers))
        return self.ranker.predicted_us(self.sized(*sizes), self.gpu, legal, instances)

    def ranked(self, m: int, n: int, k: int, batch: int) -> list[Instance]:
        return self.legal(m, n, k, batch) or [self._vendor(m, n, k, batch)]

    def sized(self, m: int, n: int, k: int, batch: int) -> Problem:
        problem = self.problem._replace(m=m, n=n, k=k, batch=batch)
        return problem.aligned(problem.alignment) if problem.alignment else problem

    def _best_of_any(self, m: int, n: int, k: int, batch: int) -> Instance:
        if not 0 <= m | n | k | batch <= MAX_SIZE:  # one test clears nearly all sizes
            Problem.checked(m, n, k, batch)
        numbers = quantity_values(m, n, k, batch, self._form)
        return self._first(self._order(numbers), numbers)

    def _new_traits(self, key: tuple[int, int, int]) -> _Traits:
        numbers = quantity_values(*key, 1, self._form)
        # Floats, as the thresholds are: comparing one with an int is slow.
        values = tuple(map(float, trait_features(numbers, self._form)))
        traits = self._traits[key] = values, self.tables.broken(numbers)
        return traits

    def _order(self, numbers: tuple[int, ...]) -> tuple[int, ...]:
        """The leaf's ranking and then the fallback order, for any problem's quantities."""
        sizes = nonempty(*numbers[:4])
        values = volume_features(sizes, self._item_bytes, self._out_bytes)
        values += trait_features(numbers, self._form)
        return self._ranking(values, sizes, capped(sizes)) + self.tables.file.fallback

    def _ranking(self, values: tuple[float, ...], sizes: _Sizes, tiled: _Sizes) -> tuple[int, ...]:
        """`values` are those of VOLUMES and TRAITS. Other features are computed when asked."""
        asked, threshold, left, right = self.tables.linked
        while True:
            while asked < FIRST_TILING:
                asked, threshold, left, right = left if values[asked] <= threshold else right
            if asked < FIRST_EDGE:
                function, height, width = _TILINGS[asked]
                value = function(tiled, values[OUTPUTS], self._sms, height, width)
            elif asked == LEAF:
                return left
            elif asked == UNLINKED:
                self.tables.link(threshold)
                asked, threshold, left, right = threshold
                continue
            else:
                value = edge_features(sizes)[asked - FIRST_EDGE]
            asked, threshold, left, right = left if value <= threshold else right

    def _first(self, positions: Iterable[int], numbers: Sequence[int]) -> Instance:
        for position in self._legal(positions, numbers):
            return self.tables.file.instances[position]
        return self._vendor(*numbers[:4])

    def _legal(self, positions: Iterable[int], numbers: Sequence[int]) -> Iterator[int]:
        candidates, all_bounds = self._candidates, self.tables.bounds
        for position in positions:
            if candidates[position]:
                for quantity, least, most in all_bounds[position]:
                    if not least <= numbers[quantity] <= most:
                        break
                else:
                    yield position

    def _vendor(self, m: int, n: int, k: int, batch: int) -> Instance:
        if self.tables.vendor is None:
            raise LookupError(
                f"no instance of this selector is known to run {self.sized(m, n, k, batch)}, and "
                "it has no vendor instance: run `gemmpick train` on timings of such problems"
            )
        return self.tables.file.instances[self.tables.vendor]
