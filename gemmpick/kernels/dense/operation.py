"""Dense GEMM as an operation."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from gemmpick.core.dtypes import FP8, HALF_DTYPES, KERNEL_DTYPES
from gemmpick.core.features import Features
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.operation import BuiltInOperation, Work
from gemmpick.core.problem import LAYOUTS, PANEL, PLAIN, Problem
from gemmpick.core.quantities import quantities
from gemmpick.kernels.dense import sampling
from gemmpick.kernels.dense.features import features_for, usual_flops
from gemmpick.kernels.dense.groups import GROUPINGS


class DenseGemm(BuiltInOperation):
    name = "dense"
    dtypes = HALF_DTYPES
    rows = "m"
    groupings = GROUPINGS
    rows_for_full_training = 160_000

    def problem(self, **named: Any) -> Problem:
        return Problem.checked(**named)

    def refusal(self, problem: Problem) -> str | None:
        empty = "an empty product runs no kernel" if problem.flops == 0 else None
        return vendor_refusal(problem) or empty

    def shape(self, problem: Problem, split_by: str = "mnk") -> object:
        return tuple(getattr(problem, side) for side in split_by)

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


def vendor_refusal(problem: Problem) -> str | None:
    """Why torch's product, which all else is measured against, cannot run it."""
    variant = problem.variant
    if problem.dtype not in KERNEL_DTYPES:
        return f"there are no kernels for {problem.dtype}"
    if variant.preshuffled and (problem.dtype != FP8 or problem.k % PANEL):
        return f"only fp8 weights with K a multiple of {PANEL} are preshuffled"
    if problem.dtype != FP8:
        plain = variant._replace(tf32=False) == PLAIN
        return None if plain else "only fp8 takes scales, fast accumulation or another output dtype"
    if variant.scale == "none" or problem.out_dtype not in (*HALF_DTYPES, "float32"):
        return "fp8 needs scales, and an output of 16 or 32 bits"
    numbers = quantities(problem)
    aligned = numbers.vector_inputs == numbers.start_c == 16 and problem.n % 16 == 0
    if problem.layout != "rc" or problem.batch != 1 or not aligned:
        return "torch takes fp8 only unbatched, in layout rc, with N and K multiples of 16"
    return None


OPERATION = DenseGemm()
