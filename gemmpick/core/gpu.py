"""A card, and its roofline."""

from typing import NamedTuple

from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.problem import Problem

# Plain float32 does not run on the matrix units. The 16-bit rate over its, by compute capability.
_PLAIN_FLOAT32_SLOWDOWN = {80: 16, 86: 4, 89: 4, 90: 16, 100: 32, 103: 32, 120: 4}


class Gpu(NamedTuple):
    """A card, as far as legality and the roofline need to know it."""

    name: str
    capability: int  # 90 for compute capability 9.0; 0 for another maker's card
    sms: int
    shared_bytes: int  # the most that one block may ask for
    l2_bytes: int
    memory_bytes: int
    bandwidth_gbs: float
    tflops: float  # dense, on 16-bit inputs

    def roofline_us(self, problem: Problem) -> float:
        """The time that the card's peak rates allow."""
        return self.least_us(
            problem.flops, problem.bytes_moved, problem.dtype, problem.variant.tf32
        )

    def least_us(self, flops: float, bytes_moved: float, dtype: str, tf32: bool = False) -> float:
        """The roofline of any work on inputs of `dtype`."""
        slowdown = ITEM_BYTES[dtype] / 2
        if slowdown > 1 and not tf32:
            slowdown = _PLAIN_FLOAT32_SLOWDOWN.get(self.capability, 8)
        return max(flops * slowdown / (self.tflops * 1e6), bytes_moved / (self.bandwidth_gbs * 1e3))
