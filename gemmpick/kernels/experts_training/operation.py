"""The experts in training as an operation."""

import math
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

import numpy as np

from gemmpick.core.dtypes import HALF_DTYPES
from gemmpick.core.features import Features
from gemmpick.core.formulas import Formula, most, where
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.key import Key
from gemmpick.core.operation import BuiltInOperation, Work
from gemmpick.core.steps import KEY
from gemmpick.kernels.experts.operation import SIZES, Experts
from gemmpick.kernels.experts_training.problem import (
    GEMMS,
    OF_DOWN,
    OF_INPUTS,
    OF_WEIGHTS,
    TrainingGemm,
)
from gemmpick.kernels.grouped.features import Sizes, grouped_features
from gemmpick.kernels.grouped.sampling import draws
from gemmpick.kernels.grouped.sizes import checked_key, groups_used
from gemmpick.kernels.grouped_gradient.operation import as_grouped_product, beyond_gradient_kernels


def _is_among(gemms: Sequence[str]) -> Formula:
    first, *others = (Formula(KEY, "gemm", each) for each in gemms)
    return sum(others, first)


class ExpertsInTraining(BuiltInOperation):
    name = "experts_training"
    dtypes = HALF_DTYPES
    rows = "tokens"
    groupings = Experts.groupings

    def problem(self, **named: Any) -> Key:
        return checked_key(self.name, named, SIZES, gemm=GEMMS, dtype=self.dtypes)

    def refusal(self, problem: Key) -> str | None:
        """The same for all the GEMMs of a layer."""
        gemm = TrainingGemm.of(problem)
        layer = gemm.pairs, gemm.experts, gemm.hidden
        narrow, wide = (beyond_gradient_kernels(*layer, x * gemm.intermediate) for x in (1, 2))
        return narrow or wide

    def shape(self, problem: Key, split_by: str = "mnk") -> object:
        """The layer, so that all its GEMMs are held out or excluded at every count of tokens."""
        return TrainingGemm.of(problem)[2:5]

    def features(
        self,
        problems: Sequence[Key],
        best_us: np.ndarray,
        instances: Sequence[Instance],
        gpu: Gpu,
        margin: float,
    ) -> Features:
        tokens, top_k, experts, hidden, inner = (most(Formula(KEY, name), 1) for name in SIZES)
        is_down, of_input, of_weight = map(_is_among, (OF_DOWN, OF_INPUTS, OF_WEIGHTS))
        n, k = where(is_down, hidden, 2 * inner), where(is_down, inner, hidden)
        by_rows = tokens, top_k, experts, where(of_input, k, n), where(of_input, n, k)
        by_weights = as_grouped_product(tokens * top_k, experts, n, k)[:5]
        sizes: Any = (where(of_weight, *both) for both in zip(by_weights, by_rows, strict=True))
        flags = {"is_down": is_down, "of_input": of_input, "of_weight": of_weight}
        flags["is_float16"] = Formula(KEY, "dtype", "float16")
        return grouped_features(Sizes._make((*sizes, 2)), flags, instances, gpu, margin)

    def drawn(self, rng: Random, dtypes: Sequence[str], layouts: Sequence[str]) -> Iterator[Key]:
        for layer, tokens, dtype, skew in draws(rng, dtypes, self.dtypes, trains=True):
            named = layer._asdict() | {"tokens": tokens, "dtype": dtype, "skew": skew}
            yield self.problem(**named, gemm=rng.choice(GEMMS))

    def work(self, problem: Key) -> Work:
        gemm = TrainingGemm.of(problem)
        matrix, moved = math.prod(gemm.matrices[1:]), float(sum(map(math.prod, gemm.shapes)))
        if gemm.gemm not in OF_WEIGHTS:  # which write zeros for an expert with no tokens
            moved -= (gemm.experts - groups_used(*gemm[:3], gemm.skew)) * matrix
        return Work(2 * gemm.pairs * matrix, 2 * moved, gemm.dtype)


OPERATION = ExpertsInTraining()
