"""Dense GEMM as an operation."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from gemmpick.core.dtypes import FULL_ALIGNMENT, ITEM_BYTES
from gemmpick.core.features import Features
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.key import UNLIKE
from gemmpick.core.operation import BuiltInOperation, Work
from gemmpick.core.problem import LAYOUTS, Problem
from gemmpick.core.quantities import quantities
from gemmpick.kernels.dense import sampling
from gemmpick.kernels.dense.features import features_for, usual_flops
from gemmpick.kernels.dense.groups import GROUPINGS


class DenseGemm(BuiltInOperation):
    name = "dense"
    dtypes = "bfloat16", "float16"
    groupings = GROUPINGS
    rows_for_full_training = 160_000

    def problem(self, **named: Any) -> Problem:
        return Problem.checked(**named)

    def shape(self, problem: Problem, split_by: str = "mnk") -> object:
        return tuple(getattr(problem, side) for side in split_by)

    def coordinates(self, problem: Problem) -> list[float]:
        numbers = quantities(problem)
        aligned = (vector == FULL_ALIGNMENT for vector in (numbers.vector_inputs, numbers.vector_c))
        traits = [*(side == "r" for side in problem.layout), ITEM_BYTES[problem.dtype], *aligned]
        return [math.log2(size or 1) for size in problem.sizes] + [UNLIKE * x for x in traits]

    def sort_key(self, problem: Problem) -> Any:
        return (
            *problem.sizes,
            *problem.kind,
            problem.bias,
            repr((problem.alignment, problem.variant)),
        )

    def is_comparable_with_vendor(self, problem: Problem) -> bool:
        """On a preshuffled weight, the vendor's time includes copying it back."""
        return not problem.variant.preshuffled

    def features(
        self,
        problems: Sequence[Problem],
        best_us: np.ndarray,
        instances: Sequence[Instance],
        gpu: Gpu,
        margin: float,
    ) -> Features:
        return features_for(instances, gpu, margin, usual_flops(problems))

    def sample(
        self,
        count: int,
        seed: int,
        dtypes: Sequence[str],
        layouts: Sequence[str] = (),
        excluded: Collection[Any] = (),
    ) -> list[Problem]:
        return sampling.sample(count, seed, dtypes, layouts or LAYOUTS, excluded)

    def work(self, problem: Problem) -> Work:
        variant = problem.variant
        return Work(
            problem.flops, problem.bytes_moved, problem.dtype, variant.tf32, variant.fast_accum
        )

    def plain_twin(self, problem: Problem) -> Problem:
        return problem._replace(variant=problem.variant._replace(preshuffled=False))

    def plotted_sizes(self, problems: Sequence[Problem]) -> Sequence[str]:
        return "m", "n"


OPERATION = DenseGemm()
