"""The least time that a card's measured rates allow. `Gpu.roofline_us` uses its nominal ones."""

from typing import NamedTuple

from gemmpick.core.problem import Problem, Variant


class Roofline(NamedTuple):
    bandwidth_gbs: float
    tflops: dict[str, float]  # by `rate_name`

    def us(self, problem: Problem) -> float:
        arithmetic = problem.flops / (self.tflops[rate_name(problem)] * 1e6)
        return max(arithmetic, problem.bytes_moved / (self.bandwidth_gbs * 1e3))


def rate_name(problem: Problem) -> str:
    variant = problem.variant
    return problem.dtype + " tf32" * variant.tf32 + " fast_accum" * variant.fast_accum


def rate_variant(problem: Problem) -> Variant:
    """The quickest variant with the same arithmetic."""
    variant = problem.variant
    if variant.scale == "none":
        return variant
    return Variant("tensor", "bfloat16", variant.fast_accum)
