"""The trial of block-scaled GEMM, whose scales lie as torch takes them."""

from typing import Any

import torch
from torch import Tensor

from gemmpick.core.key import Key
from gemmpick.kernels.block_scaled.problem import BLOCK, TORCH_MULTIPLE, as_dense
from gemmpick.kernels.block_scaled.vendor import dequantised
from gemmpick.kernels.common.product_trial import Operands, ProductTrial
from gemmpick.kernels.common.rounding import ceil_div, round_up


class BlockTrial(ProductTrial):
    def __init__(self, key: Key, copies: int, device: torch.device, seed: int = 0) -> None:
        super().__init__(as_dense(key), copies, device, seed)

    @staticmethod
    def memory_needed(problem: Any) -> int:
        """The reference also holds a float32 scale for each element of A and B."""
        dense = as_dense(problem)
        return ProductTrial.memory_needed(dense) + 4 * (dense.m + dense.n) * dense.k

    def _completed(self, plain: Operands, is_exact: bool) -> Operands:
        m, n, blocks = self._problem.m, self._problem.n, ceil_div(self._problem.k, BLOCK)
        shapes = (blocks, m), (ceil_div(n, BLOCK), round_up(blocks, TORCH_MULTIPLE))
        scales = (self._random.uniform(shape, 0.5, 1).t() for shape in shapes)
        scale_a, scale_b = map(_unlike_their_neighbours, scales) if is_exact else scales
        return plain._replace(scale_a=scale_a, scale_b=scale_b)

    def _for_reference(self, operands: Any) -> Operands:
        a, b, c, _, scale_a, scale_b = operands
        return Operands(*dequantised(a, b, scale_a, scale_b), c)


def _unlike_their_neighbours(scales: Tensor) -> Tensor:
    """Overwrites them with 1, 2 and 4, which keep sums exact. The first is not 1."""
    rows, columns = (torch.arange(size, device=scales.device) for size in scales.shape)
    return scales.copy_(2 ** ((rows[:, None] + 2 * columns + 1) % 3))
