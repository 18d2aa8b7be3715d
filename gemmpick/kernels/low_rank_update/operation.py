"""The low-rank update as an operation: `torch.baddbmm` with a whole addend."""

from collections.abc import Iterator, Sequence
from random import Random
from types import MappingProxyType
from typing import Any

import numpy as np

from gemmpick.core.dtypes import FULL_ALIGNMENT, HALF_DTYPES
from gemmpick.core.features import Features
from gemmpick.core.formulas import Formula, most
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.key import Key
from gemmpick.core.operation import BuiltInOperation, Work
from gemmpick.core.steps import KEY
from gemmpick.kernels.common.keys import checked_values
from gemmpick.kernels.grouped.features import Sizes, grouped_features
from gemmpick.kernels.grouped.sampling import draws
from gemmpick.kernels.grouped.sizes import MOST_SIDE

SIZES = "m", "n", "k", "batch"
MOST_RANK = 128  # as in product.h
_MULTIPLE = FULL_ALIGNMENT // 2
_MOST_OUTPUTS = 2**34
_RANKS = 1, 2, 4, 8, 8, 16, 16, 16, 32, 32, 64, 64, 128


def sizes_of(key: Key) -> tuple[int, int, int, int]:
    m, n, k, batch = (int(key.sizes_by_name[name]) for name in SIZES)
    return m, n, k, batch


class LowRankUpdate(BuiltInOperation):
    name = "low_rank_update"
    dtypes = HALF_DTYPES
    rows = "m"
    groupings = MappingProxyType(
        {
            "dtype": lambda key: key.as_dict()["dtype"],
            "rank": lambda key: "up to 16" if sizes_of(key)[2] <= 16 else "over 16",
        }
    )

    def problem(self, **named: Any) -> Key:
        return Key.checked(checked_values(self.name, named, SIZES, {"dtype": self.dtypes}))

    def refusal(self, problem: Key) -> str | None:
        m, n, k, batch = sizes_of(problem)
        if not m * n * k * batch:
            return "an empty product runs no kernel"
        if k > MOST_RANK:
            return f"the kernels take a K of at most {MOST_RANK}"
        if n % _MULTIPLE:
            return f"the kernels need N to be a multiple of {_MULTIPLE}"
        if max(m, n, batch) > MOST_SIDE or batch * m * n > _MOST_OUTPUTS:
            return "the kernels take sizes of at most 2**20, and write at most 2**34 elements"
        return None

    def shape(self, problem: Key, split_by: str = "mnk") -> object:
        """The addend, transposed or not, so that it is held out at every rank."""
        m, n, _, batch = sizes_of(problem)
        return batch, *sorted((m, n))

    def features(
        self,
        problems: Sequence[Key],
        best_us: np.ndarray,
        instances: Sequence[Instance],
        gpu: Gpu,
        margin: float,
    ) -> Features:
        m, n, k, batch = (most(Formula(KEY, name), 1) for name in SIZES)
        flags = {"is_float16": Formula(KEY, "dtype", "float16")}
        return grouped_features(Sizes(m, batch, batch, n, k, 2), flags, instances, gpu, margin)

    def drawn(self, rng: Random, dtypes: Sequence[str], layouts: Sequence[str]) -> Iterator[Key]:
        """Experts' matrices, and one time in four the scores of an attention with a mask."""
        for layer, _, dtype, _ in draws(rng, dtypes, self.dtypes):
            batch, _, hidden, inner = layer
            m, n = rng.sample((hidden, rng.choice((inner, 2 * inner))), 2)
            k = rng.choice(_RANKS)
            if rng.random() < 0.25:
                n, k = _MULTIPLE * round(2 ** rng.uniform(1, 8)), rng.choice((32, 64, 128))
                m = rng.choice((1, rng.randint(1, n), n))
            yield self.problem(m=m, n=n, k=k, batch=batch, dtype=dtype)

    def work(self, problem: Key) -> Work:
        m, n, k, batch = sizes_of(problem)
        moved = 2 * batch * (2 * m * n + k * (m + n))
        return Work(2 * batch * m * n * k, moved, str(problem.as_dict()["dtype"]))


OPERATION = LowRankUpdate()
