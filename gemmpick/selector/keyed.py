"""Ranking for an operation other than dense GEMM, whose problems are keys."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.key import Key
from gemmpick.selector.tables import Tables


class KeyedPlan:
    def __init__(self, tables: Tables) -> None:
        self._tables, self._file = tables, tables.file
        self._winners: Mapping[Any, int] = tables.file.measured

    def key_from(self, named: Mapping[str, Any]) -> Key:
        """A category that was the same in every timing may be left out."""
        return self._checked(Key.checked({**self.constants, **named}))

    def legal(self, key: Key, gpu: Gpu) -> list[Instance]:
        """Best first: the key's own winner, the nearest winners, and then the model's order."""
        order = self.open_to(key, gpu)
        legal = set(order)
        if ranker := self._tables.ranker_for(*key.kind):
            order = ranker.ranked(key, gpu, order)
        if self._file.nearest:
            here = key.coordinates
            near = sorted(
                self._coordinates.get(key.kind, ()),
                key=lambda pair: math.dist(pair[0], here),
            )
            order = [position for _, position in near] + order
        if key in self._winners:
            order = [self._winners[key], *order]
        return [self._file.instances[at] for at in dict.fromkeys(order) if at in legal]

    def predicted_us(self, key: Key, gpu: Gpu, instances: Sequence[Instance]) -> list[float] | None:
        legal, ranker = self.open_to(key, gpu), self._tables.ranker_for(*key.kind)
        return ranker.predicted_us(key, gpu, legal, instances) if ranker else None

    def open_to(self, key: Key, gpu: Gpu) -> list[int]:
        """The positions of the instances that can run the key, in the fallback order."""
        instances = self._file.instances
        return [at for at in self.open_to_kind(key, gpu) if instances[at].legality.admits(key)]

    def open_to_kind(self, key: Key, gpu: Gpu) -> list[int]:
        """As `open_to`, whatever the key's sizes."""
        candidates = self._tables.open_to(*self._checked(key).kind, gpu)
        return [position for position in self._file.fallback if candidates[position]]

    def _checked(self, key: object) -> Key:
        if not isinstance(key, Key) or key.names != self._file.keys:
            given = ", ".join(key.names) if isinstance(key, Key) else "m, n, k"
            raise InputError(f"the selector has the keys {', '.join(self._file.keys)}, not {given}")
        return key

    @cached_property
    def constants(self) -> dict[str, str]:
        columns = map(set, zip(*(key.values for key in self._winners), strict=True))
        return {
            name: value
            for name, (value, *others) in zip(self._file.keys, columns, strict=False)
            if isinstance(value, str) and not others
        }

    @cached_property
    def _coordinates(self) -> dict[tuple[str, str], list[tuple[list[float], int]]]:
        """Those of each winner, by kind."""
        found: dict[tuple[str, str], list[tuple[list[float], int]]] = {}
        for key, position in self._winners.items():
            found.setdefault(key.kind, []).append((key.coordinates, position))
        return found
