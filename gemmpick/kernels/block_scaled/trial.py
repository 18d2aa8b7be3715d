"""Dense GEMM's trial, with block scales as torch takes them."""

from functools import cached_property

import torch
from torch import Tensor

from gemmpick.core.key import Key
from gemmpick.kernels.block_scaled.device.gemm import BlockForm
from gemmpick.kernels.block_scaled.problem import BLOCK, as_dense
from gemmpick.kernels.block_scaled.vendor import dequantised
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.kernels.dense.operands import Operands
from gemmpick.kernels.dense.trial import Bounds, DenseTrial


class BlockTrial(DenseTrial):
    def __init__(self, key: Key, copies: int, device: torch.device) -> None:
        super().__init__(Call.of(problem := as_dense(key)), copies, device)
        of_a = ceil_div(problem.k, BLOCK), problem.m
        of_b = ceil_div(problem.n, BLOCK), BlockForm.of(key).scale_b[1]

        def scales(shape: tuple[int, int]) -> Tensor:
            return torch.empty(shape, device=device).uniform_(0.5, 1).t()

        self.sets = [x._replace(scale_a=scales(of_a), scale_b=scales(of_b)) for x in self.sets]

    @cached_property
    def _exact(self) -> Operands:
        operands = super()._exact
        scale_a, scale_b = map(_unlike_their_neighbours, operands[4:])
        return operands._replace(scale_a=scale_a, scale_b=scale_b)

    def _reference_bounds(self, operands: Operands, margin: float) -> Bounds:
        a, b, c, _, scale_a, scale_b = operands
        assert scale_a is not None and scale_b is not None
        return super()._reference_bounds(Operands(*dequantised(a, b, scale_a, scale_b), c), margin)


def _unlike_their_neighbours(like: Tensor | None) -> Tensor:
    """Scales of 1, 2 and 4, which keep sums exact. The first is not 1."""
    assert like is not None
    rows, columns = (torch.arange(size, device=like.device) for size in like.shape)
    return torch.empty_like(like).copy_(2 ** ((rows[:, None] + 2 * columns + 1) % 3))
