"""The experts as an operation."""

from collections.abc import Iterator, Sequence
from random import Random
from types import MappingProxyType
from typing import Any

import numpy as np

from gemmpick.core.dtypes import FP8, FP8_BY_CHANNEL, FULL_ALIGNMENT, HALF_DTYPES, ITEM_BYTES
from gemmpick.core.features import Features
from gemmpick.core.formulas import Formula, most, where
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.key import Key
from gemmpick.core.operation import BuiltInOperation, Work
from gemmpick.core.steps import KEY
from gemmpick.kernels.block_scaled.problem import BLOCK
from gemmpick.kernels.experts.problem import DOWN, GEMMS, ExpertsGemm
from gemmpick.kernels.grouped.features import Sizes, grouped_features
from gemmpick.kernels.grouped.sampling import draws
from gemmpick.kernels.grouped.sizes import (
    beyond_kernels,
    checked_key,
    groups_used,
    routing_class,
    rows_class,
)

SIZES = ExpertsGemm._fields[:5]
ROWS_PER_EXPERT = "tokens*top_k/experts"


class Experts(BuiltInOperation):
    name = "experts"
    dtypes = (*HALF_DTYPES, FP8, FP8_BY_CHANNEL)
    rows = "tokens"
    groupings = MappingProxyType(
        {
            "gemm": lambda key: key.as_dict()["gemm"],
            "dtype": lambda key: key.as_dict()["dtype"],
            "routing": routing_class,
            "rows_per_expert": lambda key: rows_class(key.quantity(ROWS_PER_EXPERT)),
        }
    )

    def problem(self, **named: Any) -> Key:
        dtype = str(named.get("dtype", self.dtypes[0])).removeprefix("torch.")
        outputs = (dtype,) if dtype in HALF_DTYPES else HALF_DTYPES
        return checked_key(
            self.name, named, SIZES, gemm=GEMMS, dtype=self.dtypes, out_dtype=outputs
        )

    def refusal(self, problem: Key) -> str | None:
        gemm = ExpertsGemm.of(problem)
        multiple = {FP8: BLOCK, FP8_BY_CHANNEL: FULL_ALIGNMENT}.get(gemm.dtype, FULL_ALIGNMENT // 2)
        return beyond_kernels(gemm.pairs, gemm.experts, gemm.n, gemm.k, multiple)

    def shape(self, problem: Key, split_by: str = "mnk") -> object:
        """The layer, so that both its GEMMs are held out or excluded at every count of tokens."""
        return ExpertsGemm.of(problem)[2:5]

    def features(
        self,
        problems: Sequence[Key],
        best_us: np.ndarray,
        instances: Sequence[Instance],
        gpu: Gpu,
        margin: float,
    ) -> Features:
        tokens, top_k, experts, hidden, inner = (most(Formula(KEY, name), 1) for name in SIZES)
        is_down, by_channel = Formula(KEY, "gemm", DOWN), Formula(KEY, "dtype", FP8_BY_CHANNEL)
        is_fp8 = Formula(KEY, "dtype", FP8) + by_channel
        n, k = where(is_down, hidden, 2 * inner), where(is_down, inner, hidden)
        is_float16 = Formula(KEY, "dtype", "float16")
        flags = {"is_down": is_down, "is_fp8": is_fp8, "is_float16": is_float16}
        if any(ExpertsGemm.of(each).is_by_channel for each in problems):
            flags["is_by_channel"] = by_channel
        sizes = Sizes(tokens, top_k, experts, n, k, 2 - is_fp8)
        return grouped_features(sizes, flags, instances, gpu, margin)

    def drawn(self, rng: Random, dtypes: Sequence[str], layouts: Sequence[str]) -> Iterator[Key]:
        for layer, tokens, dtype, skew in draws(rng, dtypes, self.dtypes):
            out_dtype = dtype if dtype in HALF_DTYPES else rng.choices(HALF_DTYPES, (3, 1))[0]
            named = layer._asdict() | {"dtype": dtype, "out_dtype": out_dtype, "skew": skew}
            yield self.problem(**named, tokens=tokens, gemm=rng.choice(GEMMS))

    def work(self, problem: Key) -> Work:
        gemm = ExpertsGemm.of(problem)
        matrix = gemm.matrix_rows * gemm.k
        moved = groups_used(*gemm[:3], gemm.skew) * matrix * ITEM_BYTES[gemm.element]
        moved += 2 * (gemm.tokens * gemm.hidden + gemm.pairs * gemm.intermediate)
        return Work(2 * gemm.pairs * matrix, moved, gemm.element)


OPERATION = Experts()
