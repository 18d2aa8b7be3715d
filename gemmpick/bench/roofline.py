"""The least time that a card's measured rates allow. `Gpu.least_us` uses its nominal ones."""

from typing import NamedTuple

from gemmpick.core.operation import Work


class Roofline(NamedTuple):
    bandwidth_gbs: float
    tflops: dict[str, float]  # by `rate_name`

    def us(self, work: Work) -> float:
        arithmetic = work.flops / (self.tflops[rate_name(work)] * 1e6)
        return max(arithmetic, work.bytes_moved / (self.bandwidth_gbs * 1e3))


def rate_name(work: Work) -> str:
    return work.dtype + " tf32" * work.tf32 + " fast_accum" * work.fast_accum
