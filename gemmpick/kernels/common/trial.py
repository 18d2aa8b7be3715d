"""What the trials of all operations share: random operands, and the error that a result may have.

Trials also run inside users' programs, so they neither read nor change torch's global state.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.kernels.backends.plan import Runner


class Trial:
    """Operands for one problem, and the check of a result against a wider reference."""

    # The sets of operands share no memory, so that no call finds its inputs in the cache.
    sets: Sequence[Any]

    def __init__(self, problem: Any, copies: int, device: torch.device, seed: int = 0) -> None:
        self._random = RandomTensors(device, seed)

    @staticmethod
    def memory_needed(problem: Any) -> int:
        """The bytes that one set of operands and the check need."""
        raise NotImplementedError

    def prepare(self) -> None:
        """Makes the references now, which the first check would otherwise."""
        self.is_right(lambda operands: None)

    def is_right(self, run: Runner, rounds_once: bool = True) -> bool:
        """Whether `run` writes all of its output, and right. torch may round more than once."""
        raise NotImplementedError


class RandomTensors:
    def __init__(self, device: torch.device, seed: int = 0) -> None:
        self.device, self.generator = device, torch.Generator(device).manual_seed(seed)

    def normal(self, shape: Sequence[int], dtype: str, spread: float = 1) -> Tensor:
        drawn = dtype if ITEM_BYTES[dtype] > 1 else "bfloat16"  # torch cannot draw fp8
        values = torch.empty(shape, dtype=getattr(torch, drawn), device=self.device)
        return values.normal_(0, spread, generator=self.generator).to(getattr(torch, dtype))

    def uniform(self, shape: Sequence[int], least: float, most: float) -> Tensor:
        values = torch.empty(shape, dtype=torch.float32, device=self.device)
        return values.uniform_(least, most, generator=self.generator)


def slack(k: int, dtype: str, output: torch.dtype, rounds_once: bool) -> float:
    """The error allowed in a sum of `k` products before its last rounding, over a typical sum."""
    allowed = 2**-14 + k * 2**-25  # float32 sums in any order, truncated
    if ITEM_BYTES[dtype] == 1:  # the matrix unit keeps about 14 bits of an fp8 sum
        allowed += 2**-7
    if not rounds_once:  # cuBLAS may round partial sums to the output's type
        allowed += 8 * torch.finfo(output).eps
    return allowed


def is_within(result: Tensor, exact: Tensor, margin: Tensor | float) -> bool:
    """Rounding keeps order, so a value within the margin rounds to within these. NaN is not."""
    least, most = (exact - margin).to(result.dtype), (exact + margin).to(result.dtype)
    return torch.equal(result.clamp(least, most), result)
