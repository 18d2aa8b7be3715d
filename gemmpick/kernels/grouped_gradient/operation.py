"""The weight gradient as an operation: a 2-D A, a 2-D B and offsets, as in `torch._grouped_mm`."""

from collections.abc import Iterator, Sequence
from random import Random
from types import MappingProxyType
from typing import Any

import numpy as np

from gemmpick.core.dtypes import FULL_ALIGNMENT, HALF_DTYPES
from gemmpick.core.features import Features
from gemmpick.core.formulas import Formula, ceil, most
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.key import Key
from gemmpick.core.operation import BuiltInOperation, Work
from gemmpick.core.steps import KEY
from gemmpick.kernels.grouped.features import Sizes, grouped_features
from gemmpick.kernels.grouped.sampling import draws
from gemmpick.kernels.grouped.sizes import beyond_kernels, checked_key, routing_class, rows_class

SIZES = "rows", "groups", "m", "n"
_MOST_OUTPUTS = 2**34


def sizes_of(key: Key) -> tuple[int, ...]:
    named = key.as_dict()
    return tuple(int(named[name]) for name in SIZES)


def beyond_gradient_kernels(rows: int, groups: int, m: int, n: int) -> str | None:
    if groups * m * n > _MOST_OUTPUTS:
        return "the kernels write at most 2**34 elements"
    return beyond_kernels(rows, groups, m, n, FULL_ALIGNMENT // 2)


def as_grouped_product(rows: Formula, groups: Formula, m: Formula, n: Formula) -> Sizes:
    """The one with the same tiles: each group has `m` rows, and K is a group's share of `rows`."""
    return Sizes(m, groups, groups, n, ceil(rows / groups), 2)


class GroupedGradient(BuiltInOperation):
    name = "grouped_gradient"
    dtypes = HALF_DTYPES
    rows = "rows"
    groupings = MappingProxyType(
        {
            "dtype": lambda key: key.as_dict()["dtype"],
            "routing": routing_class,
            "rows_per_group": lambda key: rows_class(key.quantity("rows/groups")),
        }
    )

    def problem(self, **named: Any) -> Key:
        return checked_key(self.name, named, SIZES, dtype=self.dtypes)

    def refusal(self, problem: Key) -> str | None:
        return beyond_gradient_kernels(*sizes_of(problem))

    def shape(self, problem: Key, split_by: str = "mnk") -> object:
        """The weights, transposed or not, so that they are held out at every count of rows."""
        _, groups, *sides = sizes_of(problem)
        return groups, *sorted(sides)

    def features(
        self,
        problems: Sequence[Key],
        best_us: np.ndarray,
        instances: Sequence[Instance],
        gpu: Gpu,
        margin: float,
    ) -> Features:
        sizes = as_grouped_product(*(most(Formula(KEY, name), 1) for name in SIZES))
        flags = {"is_float16": Formula(KEY, "dtype", "float16")}
        return grouped_features(sizes, flags, instances, gpu, margin)

    def drawn(self, rng: Random, dtypes: Sequence[str], layouts: Sequence[str]) -> Iterator[Key]:
        for layer, tokens, dtype, skew in draws(rng, dtypes, self.dtypes, trains=True):
            groups, top_k, hidden, inner = layer
            m, n = rng.sample((hidden, rng.choice((inner, 2 * inner))), 2)
            yield self.problem(rows=tokens * top_k, groups=groups, m=m, n=n, dtype=dtype, skew=skew)

    def work(self, problem: Key) -> Work:
        rows, groups, m, n = sizes_of(problem)
        moved = 2 * (groups * m * n + rows * (m + n))
        return Work(2 * rows * m * n, moved, str(problem.as_dict()["dtype"]))


OPERATION = GroupedGradient()
