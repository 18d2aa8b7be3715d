"""Dense GEMM as an operation."""

from collections.abc import Collection, Sequence
from itertools import product
from operator import attrgetter
from types import MappingProxyType
from typing import Any

import numpy as np

from gemmpick.core.dtypes import FP8, FULL_ALIGNMENT, HALF_DTYPES, KERNEL_DTYPES
from gemmpick.core.features import Features
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.legality import Legality
from gemmpick.core.operation import BuiltInOperation, Work
from gemmpick.core.problem import LAYOUTS, PANEL, PLAIN, Problem
from gemmpick.core.quantities import quantities
from gemmpick.kernels.dense import sampling
from gemmpick.kernels.dense.features import features_for, usual_flops

# The options that change a kernel's binary, each with its quantity's value when it is not used.
_PLAIN_VALUES = {"bias": 0, "fast_accum": 0, "out_bytes": 2}


def _forms(kind: tuple[str, str], options: Collection[str]) -> set[object]:
    """The binary forms of a kind's problems that use no options but these."""
    biases = {False, "bias" in options}
    if kind[1] != FP8:
        return set(product([kind], biases, [False], [kind[1]]))
    outputs = (*HALF_DTYPES, "float32") if "out_bytes" in options else HALF_DTYPES
    return set(product([kind], biases, {False, "fast_accum" in options}, outputs))


def shape_class(problem: Problem) -> str:
    """What reports group problems by: the first class that applies."""
    numbers = quantities(problem)
    if min(numbers.vector_inputs, numbers.vector_c) < FULL_ALIGNMENT:
        return "unaligned"
    if problem.batch > 1:
        return "batched"
    if min(problem.m, problem.n) <= 32:
        return "skinny"
    if problem.k >= 8 * max(problem.m, problem.n):
        return "deep"
    return "small" if problem.flops < 1e9 else "medium" if problem.flops < 1e11 else "large"


class DenseGemm(BuiltInOperation):
    name = "dense"
    dtypes = HALF_DTYPES
    rows = "m"
    groupings = MappingProxyType(
        {"layout": attrgetter("layout"), "dtype": attrgetter("dtype"), "shape_class": shape_class}
    )
    rows_for_full_training = 320_000
    sampled_families = ("cublaslt",)

    def problem(self, **named: Any) -> Problem:
        return Problem.checked(**named)

    def refusal(self, problem: Problem) -> str | None:
        """The kernels take what torch does, since they are checked and timed against it."""
        variant = problem.variant
        if problem.dtype not in KERNEL_DTYPES:
            return f"there are no kernels for {problem.dtype}"
        if variant.preshuffled and (problem.dtype != FP8 or problem.k % PANEL):
            return f"only fp8 weights with K a multiple of {PANEL} are preshuffled"
        if problem.dtype == FP8:
            if variant.scale == "none" or problem.out_dtype not in (*HALF_DTYPES, "float32"):
                return "fp8 needs scales, and an output of 16 or 32 bits"
            numbers = quantities(problem)
            aligned = numbers.vector_inputs == numbers.start_c == 16 and problem.n % 16 == 0
            if problem.layout != "rc" or problem.batch != 1 or not aligned:
                return "torch takes fp8 only unbatched, in layout rc, with N and K multiples of 16"
        elif variant._replace(tf32=False) != PLAIN:
            return "only fp8 takes scales, fast accumulation or another output dtype"
        return None if problem.flops else "an empty product runs no kernel"

    def shape(self, problem: Problem, split_by: str = "mnk") -> object:
        return tuple(getattr(problem, side) for side in split_by)

    def sort_key(self, problem: Problem) -> Any:
        return (
            *problem.sizes,
            *problem.kind,
            problem.bias,
            repr((problem.alignment, problem.variant)),
        )

    def binary_form(self, problem: Problem) -> object:
        return problem.kind, problem.bias, problem.variant.fast_accum, problem.out_dtype

    def legality_within(self, legality: Legality, ran: set[Any], settled: set[Any]) -> Legality:
        """A bound holds for all kinds, so an option stays only if it is settled in every kind."""
        legality = super().legality_within(legality, {form[0] for form in ran}, settled)
        kinds = tuple(kind for kind in legality.kinds or () if _forms(kind, ()) <= settled)
        options: list[str] = []
        bounds = list(legality.bounds)
        for option, plain in _PLAIN_VALUES.items():
            if all(_forms(kind, [*options, option]) <= settled for kind in kinds):
                options.append(option)
            elif not any(name == option and most <= plain for name, _, most in bounds):
                bounds.append((option, plain, plain))
        return legality._replace(kinds=kinds, bounds=tuple(bounds))

    def has_baseline(self, problem: Problem) -> bool:
        """With row scales, torch has its own kernels. It adds a batch's bias in a second kernel."""
        variant, is_batch_with_bias = problem.variant, problem.bias and problem.batch > 1
        is_other = variant.scale == "row" or variant.preshuffled or is_batch_with_bias
        return problem.flops > 0 and not is_other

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
