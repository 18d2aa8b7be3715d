"""The first step of a pick: which instances can run the problem on the card.

A set of instances is an int with a bit for each position. So the filter takes one operation for
each bounded quantity, however many instances there are, and needs no NumPy.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from operator import or_
from typing import Any

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance

MOST_BITS = 2**31  # in all the sets of one filter


class Filter:
    def __init__(self, instances: Sequence[Instance], input_names: Sequence[str]) -> None:
        self._legalities = [instance.legality for instance in instances]
        positions = defaultdict(list)
        for position, legality in enumerate(self._legalities):
            for bound in legality.bounds:
                positions[bound].append(position)
        if len(positions) * len(instances) > MOST_BITS:
            raise InputError(f"the selector is damaged: it has {len(positions)} different bounds")
        ranges: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
        for (quantity, least, most), own in positions.items():
            ranges[quantity].append((least, most, _set_of(own, len(instances))))
        slots = {name: slot for slot, name in enumerate(input_names)}
        self._tests = [(name, slots.get(name), *_intervals(own)) for name, own in ranges.items()]
        self._open_to = lru_cache(1024)(self._of_kind)

    def legal(self, problem: Any, inputs: Sequence[Any], gpu: Gpu) -> int:
        """`inputs` are the problem's."""
        legal = self._open_to(problem.kind, gpu)
        for quantity, slot, bounded, edges, admitted in self._tests:
            if legal & bounded:
                value = problem.quantity(quantity) if slot is None else inputs[slot]
                legal &= admitted[bisect_right(edges, value)]
        return legal

    def _of_kind(self, kind: tuple[str, str], gpu: Gpu) -> int:
        """Those that run some problem of this kind on the card."""
        positions = (
            position
            for position, legality in enumerate(self._legalities)
            if legality.fits(gpu) and (legality.kinds is None or kind in legality.kinds)
        )
        return _set_of(positions, len(self._legalities))


def _set_of(positions: Iterable[int], count: int) -> int:
    digits, one = bytearray(b"0" * (count + 1)), ord("1")
    for position in positions:
        digits[position] = one
    return int(digits[::-1], 2)


def _intervals(ranges: Sequence[tuple[int, int, int]]) -> tuple[int, list[float], list[int]]:
    """From the ranges of one quantity, each with the set of instances that are bounded to it.

    Gives all those instances, the edges of the ranges, and the set admitted between each two edges.
    """
    starting: dict[float, int] = defaultdict(int)
    ending: dict[float, int] = defaultdict(int)
    for least, most, instances in ranges:
        starting[least] |= instances
        ending[math.nextafter(most, math.inf) if abs(most) < 2**53 else most + 1] |= instances
    edges = sorted({*starting, *ending})
    past_end = accumulate((ending[edge] for edge in edges), or_, initial=0)
    before_start = list(accumulate((starting[edge] for edge in reversed(edges)), or_, initial=0))
    admitted = [~(a | b) for a, b in zip(past_end, reversed(before_start), strict=True)]
    return before_start[-1], edges, admitted
