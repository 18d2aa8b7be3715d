"""Which instances are timed on a problem: a small family whole, and a large one by a model."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from zlib import crc32

import numpy as np

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.operation import AnyProblem
from gemmpick.kernels import DENSE, operation_named
from gemmpick.selector import installed
from gemmpick.selector.cards import H100
from gemmpick.selector.filtering import Filter
from gemmpick.selector.picking import Selector

TUNED = 600  # the fastest of so many likely instances stands for that of a large family
SAMPLE = 40
_FEWEST_LIKELY, _MOST_LIKELY = 12, 28  # of a sample. The rest are drawn from further down
_CLOSE = 1.05  # predicted times within this factor leave the winner open
_SAMPLE_DEPTH = 200  # past this place, a sample draws without asking the model


class Chooser:
    """Ranks as the card's selector does, and then as the H100's, which covers more.

    Instances that neither knows follow in a random order, which depends only on the problem.
    """

    def __init__(self, space: Sequence[Instance], gpu: Gpu, operation: str = DENSE) -> None:
        self._gpu, self._kernels = gpu, operation_named(operation).space
        self._named = {each.name: each for each in space}
        self._small = [each for each in space if not self._kernels.is_sampled(each)]
        large = filter(self._kernels.is_sampled, self._named.values())
        self._large = list(filter(self._kernels.is_available, large))
        self._position_of = {each.name: at for at, each in enumerate(self._large)}
        self._filter = Filter(self._large, ())
        own, shipped = installed.user_folder(), installed.SHIPPED_FOLDER
        self._installed = installed.Installed(own, shipped, operation=operation)
        self._shipped = installed.Installed(shipped, operation=operation)

    @property
    def is_ranked(self) -> bool:
        """False for an operation that has no selector yet."""
        return any(len(selector.file.instances) > 1 for selector, _ in self._selectors())

    def ranked(self, problem: AnyProblem, expected: int) -> Iterator[Instance]:
        """Those that a selector ranks, best first. The first `expected` come quickest."""
        seen = set()
        for selector, card in self._selectors():
            for top in (expected, None):
                ranking = selector.ranking(problem, card, top)
                for name in (each.name for each in ranking):
                    if name in self._named and name not in seen:
                        seen.add(name)
                        yield self._named[name]
                if len(ranking) < expected:
                    break

    def small(self, problem: AnyProblem) -> list[Instance]:
        """All that are worth timing of the small families."""
        return self._kernels.contenders(problem, self._small)

    def likeliest(self, problem: AnyProblem, count: int) -> list[Instance]:
        """Of the large families."""
        return [self._large[at] for at in self._order(problem, count)[:count]]

    def tuned(self, problem: AnyProblem, likeliest: int = TUNED) -> list[Instance]:
        """The fastest of these counts as the fastest of all."""
        return self.small(problem) + self.likeliest(problem, likeliest)

    def sample(self, problem: AnyProblem) -> list[Instance]:
        """Of the large families, for training. More are likely ones where the model is unsure."""
        order = self._order(problem, _SAMPLE_DEPTH)
        if len(order) > SAMPLE:
            first = [self._large[at] for at in order[:_MOST_LIKELY]]
            likely = max(_FEWEST_LIKELY, self._count_of_close(problem, first))
            # The chance of being drawn falls in proportion to the place.
            places = np.arange(len(order))
            draws = _random(problem).exponential(size=len(order)) * places * (places >= likely)
            order = order[np.sort(np.argsort(draws)[:SAMPLE])]
        return [self._large[at] for at in order]

    def count_of_large(self, names: Iterable[str]) -> int:
        return sum(name in self._position_of for name in names)

    def _order(self, problem: AnyProblem, depth: int) -> np.ndarray:
        """Positions among the large families' instances. The first `depth` are ranked."""
        is_left = self._is_contender(problem)
        ranked = self.ranked(problem, depth + len(self._small))
        positions = (self._position_of.get(each.name) for each in ranked)
        allowed = (at for at in positions if at is not None and is_left[at])
        first = np.fromiter(islice(allowed, min(depth, int(is_left.sum()))), np.intp)
        is_left[first] = False
        return np.append(first, _random(problem).permutation(np.flatnonzero(is_left)))

    def _is_contender(self, problem: AnyProblem) -> np.ndarray:
        """`KernelSpace.contenders` for the large families, without a loop over all of them."""
        count, legal = len(self._large), self._filter.legal(problem, (), self._gpu)
        packed = np.frombuffer(legal.to_bytes(count // 8 + 1, "little"), np.uint8)
        found = np.unpackbits(packed, count=count, bitorder="little").view(bool)
        if self._kernels.least_tile_area(problem):
            for at in np.flatnonzero(found):
                found[at] = bool(self._kernels.contenders(problem, [self._large[at]]))
        return found

    def _count_of_close(self, problem: AnyProblem, instances: Sequence[Instance]) -> int:
        for selector, card in self._selectors():
            us = np.array(selector.predicted_us(problem, instances, card) or ())
            if np.isfinite(us).any():
                return int((us <= _CLOSE * np.nanmin(us)).sum())
        return 0

    def _selectors(self) -> Iterator[tuple[Selector, Gpu]]:
        """Each is loaded only if it is reached."""
        for selectors, card in ((self._installed, self._gpu), (self._shipped, H100)):
            if selector := selectors.serving(card):
                yield selector, card


def _random(problem: AnyProblem) -> np.random.Generator:
    return np.random.default_rng(crc32(str(problem).encode()))
