"""Random operands for one of the two GEMMs, and the check against a float32 reference."""

import math
from functools import cached_property

import torch
from torch import Tensor

from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.key import Key
from gemmpick.kernels.backends.plan import Runner
from gemmpick.kernels.common.trial import RandomTensors, Trial, is_within, slack
from gemmpick.kernels.experts import by_torch
from gemmpick.kernels.experts.operands import ExpertsOperands
from gemmpick.kernels.experts.problem import GATE_UP, ExpertsGemm
from gemmpick.kernels.grouped.routing import routings, weight_copies

_POISON = -2


def random_matrices(gemm: ExpertsGemm, random: RandomTensors) -> tuple[Tensor, Tensor | None]:
    """The experts' matrices and their scales. A row of normal values gives sums of about 1."""
    shape, spread = (gemm.experts, gemm.matrix_rows, gemm.k), gemm.k**-0.5
    if not gemm.is_scaled:
        return random.normal(shape, gemm.dtype, spread), None
    blocks = gemm.experts, *gemm.scale_shape
    return random.normal(shape, gemm.element), random.uniform(blocks, 0.5 * spread, 1.5 * spread)


class ExpertsTrial(Trial):
    def __init__(self, key: Key, copies: int, device: torch.device, seed: int = 0) -> None:
        super().__init__(key, copies, device, seed)
        self._gemm = gemm = ExpertsGemm.of(key)
        size = gemm.experts * gemm.matrix_rows * gemm.k * ITEM_BYTES[gemm.element]
        matrices = [random_matrices(gemm, self._random) for _ in range(weight_copies(size, copies))]
        self.sets = []
        for copy, ids in enumerate(routings(*gemm[:3], gemm.skew, copies, device)):
            a = self._random.normal((gemm.input_rows, gemm.k), gemm.out_dtype)
            c, (b, scale) = a.new_empty(gemm.output_rows, gemm.n), matrices[copy % len(matrices)]
            weights = self._random.normal(ids.shape, "float32").softmax(1)
            _, places, offsets = by_torch.sort_pairs(ids, gemm.experts)
            on_host = offsets.to("cpu", copy=True)
            self.sets.append(
                ExpertsOperands(a, b, c, scale, ids, weights, places, offsets, on_host)
            )

    @staticmethod
    def memory_needed(problem: Key) -> int:
        gemm = ExpertsGemm.of(problem)
        matrix = gemm.matrix_rows * gemm.k
        rows = gemm.pairs * (20 * gemm.k + 24 * gemm.matrix_rows) + 12 * gemm.tokens * gemm.experts
        return (3 if gemm.is_scaled else 2) * gemm.experts * matrix + 16 * matrix + rows

    def is_right(self, run: Runner, rounds_once: bool = True) -> bool:
        """torch's kernels give new tensors, and ours fill those of the operands."""
        gemm, operands = self._gemm, self.sets[0]
        exact, reach = self._reference
        routing = operands.places, operands.offsets
        if gemm.gemm == GATE_UP:
            places, offsets = (torch.full_like(each, _POISON) for each in routing)
            operands = operands._replace(places=places, offsets=offsets)
        operands.c.fill_(math.nan)
        given = run(operands)
        if not isinstance(given, tuple):
            given = operands.c, operands.places, operands.offsets
        allowed = slack(gemm.k, gemm.element, operands.c.dtype, rounds_once)
        if gemm.gemm != GATE_UP:  # each row is rounded before the sum
            allowed += torch.finfo(operands.c.dtype).eps / 2
        is_sorted = all(map(torch.equal, given[1:], routing))
        return is_sorted and is_within(given[0], exact, allowed * reach)

    @cached_property
    def _reference(self) -> tuple[Tensor, Tensor]:
        """The result, and how far it moves when each sum is off by its own size or by 1."""
        gemm, (a, b, _, scale, ids, weights, places, offsets, *_) = self._gemm, self.sets[0]
        a = by_torch.rounded_for(a.float(), b, scale)
        if gemm.gemm != GATE_UP:
            rows = by_torch.grouped(a, b, scale, offsets)
            reach = by_torch.weighted_sum(1 + rows.abs(), weights, places)
            return by_torch.weighted_sum(rows, weights, places), reach
        tokens = by_torch.sort_pairs(ids, gemm.experts)[0] // gemm.top_k
        gate, up = by_torch.grouped(a[tokens], b, scale, offsets).chunk(2, 1)
        return by_torch.ACTIVATE["silu"](gate) * up, (1 + gate.abs()) * (1 + up.abs())
