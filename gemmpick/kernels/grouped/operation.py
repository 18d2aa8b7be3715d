"""Grouped GEMM as an operation: a 2-D A, a 3-D B and offsets, as in `torch._grouped_mm`."""

from collections.abc import Iterator, Sequence
from random import Random
from types import MappingProxyType
from typing import Any

import numpy as np

from gemmpick.core.dtypes import FULL_ALIGNMENT, HALF_DTYPES
from gemmpick.core.errors import InputError
from gemmpick.core.features import Features
from gemmpick.core.formulas import Formula, most
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.key import Key
from gemmpick.core.operation import BuiltInOperation, Work
from gemmpick.core.steps import KEY
from gemmpick.kernels.grouped.features import Sizes, grouped_features
from gemmpick.kernels.grouped.sampling import draws
from gemmpick.kernels.grouped.sizes import (
    beyond_kernels,
    checked_key,
    groups_used,
    routing_class,
    rows_class,
)

SIZES = "rows", "groups", "n", "k"
_LAYOUT_WEIGHTS = {"rc": 2, "rr": 1}
LAYOUTS = tuple(_LAYOUT_WEIGHTS)


def sizes_of(key: Key) -> tuple[int, ...]:
    named = key.as_dict()
    return tuple(int(named[name]) for name in SIZES)


class GroupedGemm(BuiltInOperation):
    name = "grouped_mm"
    dtypes = HALF_DTYPES
    rows = "rows"
    groupings = MappingProxyType(
        {
            "layout": lambda key: key.as_dict()["layout"],
            "dtype": lambda key: key.as_dict()["dtype"],
            "routing": routing_class,
            "rows_per_group": lambda key: rows_class(key.quantity("rows/groups")),
        }
    )

    def problem(self, **named: Any) -> Key:
        return checked_key(self.name, named, SIZES, dtype=self.dtypes, layout=LAYOUTS)

    def refusal(self, problem: Key) -> str | None:
        rows, groups, n, k = sizes_of(problem)
        return beyond_kernels(rows, groups, n, k, FULL_ALIGNMENT // 2)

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
        rows, groups, n, k = (most(Formula(KEY, name), 1) for name in SIZES)
        flags = {
            "b_by_rows": Formula(KEY, "layout", "rr"),
            "is_float16": Formula(KEY, "dtype", "float16"),
        }
        return grouped_features(Sizes(rows, 1, groups, n, k, 2), flags, instances, gpu, margin)

    def drawn(self, rng: Random, dtypes: Sequence[str], layouts: Sequence[str]) -> Iterator[Key]:
        """The two products of experts' layers. In the other layout they are their gradients."""
        if not (layouts := [each for each in layouts or LAYOUTS if each in LAYOUTS]):
            raise InputError(f"{self.name} has only the layouts {' and '.join(LAYOUTS)}")
        for (groups, top_k, hidden, inner), tokens, dtype, skew in draws(rng, dtypes, self.dtypes):
            [layout] = rng.choices(layouts, [_LAYOUT_WEIGHTS[each] for each in layouts])
            n, k = rng.choice(((2 * inner, hidden), (hidden, inner)))
            if layout == "rr" and rng.random() < 0.5:
                n, k = k, n
            sizes = {"rows": tokens * top_k, "groups": groups, "n": n, "k": k}
            yield self.problem(**sizes, layout=layout, dtype=dtype, skew=skew)

    def work(self, problem: Key) -> Work:
        rows, groups, n, k = sizes_of(problem)
        used = groups_used(rows, 1, groups, float(problem.as_dict()["skew"]))
        moved = 2 * (used * n * k + rows * (n + k))
        return Work(2 * rows * n * k, moved, str(problem.as_dict()["dtype"]))


OPERATION = GroupedGemm()
