"""Random operands for one of the two GEMMs, and the check against a float32 reference."""

import math
from functools import cached_property

import torch
from torch import Tensor

from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.kernels.backends.plan import Runner
from gemmpick.kernels.experts import by_torch
from gemmpick.kernels.experts.operands import ExpertsOperands
from gemmpick.kernels.experts.problem import GATE_UP, ExpertsGemm
from gemmpick.kernels.grouped.product import SCALE_BLOCK
from gemmpick.kernels.grouped.routing import routings, weight_copies
from gemmpick.kernels.grouped.trial import is_within, sum_slack

_FP8_SLACK = 2**-7  # the matrix unit keeps about 14 bits of an fp8 sum
_POISON = -2


def random_matrices(gemm: ExpertsGemm, device: torch.device) -> tuple[Tensor, Tensor | None]:
    """With their scales. A row of normal values gives sums of about 1."""
    dtype, spread = getattr(torch, gemm.dtype), gemm.k**-0.5
    shape = gemm.experts, gemm.matrix_rows, gemm.k
    if not gemm.is_scaled:
        return torch.empty(shape, dtype=dtype, device=device).normal_(0, spread), None
    scale = torch.empty(gemm.experts, *(side // SCALE_BLOCK for side in shape[1:]), device=device)
    b = torch.randn(shape, dtype=torch.bfloat16, device=device).to(dtype)  # torch cannot draw fp8
    return b, scale.uniform_(0.5 * spread, 1.5 * spread)


def memory_needed(gemm: ExpertsGemm) -> int:
    matrix = gemm.matrix_rows * gemm.k
    rows = gemm.pairs * (20 * gemm.k + 24 * gemm.matrix_rows) + 12 * gemm.tokens * gemm.experts
    return (3 if gemm.is_scaled else 2) * gemm.experts * matrix + 16 * matrix + rows


class ExpertsTrial:
    def __init__(self, gemm: ExpertsGemm, copies: int, device: torch.device) -> None:
        self._gemm, dtype = gemm, getattr(torch, gemm.out_dtype)
        size = gemm.experts * gemm.matrix_rows * gemm.k * ITEM_BYTES[gemm.dtype]
        matrices = [random_matrices(gemm, device) for _ in range(weight_copies(size, copies))]
        rows = (gemm.tokens, gemm.pairs) if gemm.gemm == GATE_UP else (gemm.pairs, gemm.tokens)
        self.sets = []
        for copy, ids in enumerate(routings(*gemm[:3], gemm.skew, copies, device)):
            a = torch.randn(rows[0], gemm.k, dtype=dtype, device=device)
            c, (b, scale) = a.new_empty(rows[1], gemm.n), matrices[copy % len(matrices)]
            weights = torch.randn(ids.shape, device=device).softmax(1)
            _, places, offsets = by_torch.sort_pairs(ids, gemm.experts)
            on_host = offsets.to("cpu", copy=True)
            self.sets.append(
                ExpertsOperands(a, b, c, scale, ids, weights, places, offsets, on_host)
            )

    def prepare(self) -> None:
        self._reference  # noqa: B018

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
        epsilon = torch.finfo(operands.c.dtype).eps
        slack = (
            sum_slack(gemm.k) + _FP8_SLACK * gemm.is_scaled + (0 if rounds_once else 8 * epsilon)
        )
        if gemm.gemm != GATE_UP:  # each row is rounded before the sum
            slack += epsilon / 2
        is_sorted = all(map(torch.equal, given[1:], routing))
        return is_sorted and is_within(given[0], exact, slack * reach)

    @cached_property
    def _reference(self) -> tuple[Tensor, Tensor]:
        """The result, and how far it moves when each sum is off by its own size or by 1."""
        gemm, (a, b, _, scale, ids, weights, places, offsets, _) = self._gemm, self.sets[0]
        a = a.float() if scale is None else by_torch.rounded_to_fp8(a.float())
        if gemm.gemm != GATE_UP:
            rows = by_torch.grouped(a, b, scale, offsets)
            reach = by_torch.weighted_sum(1 + rows.abs(), weights, places)
            return by_torch.weighted_sum(rows, weights, places), reach
        tokens = by_torch.sort_pairs(ids, gemm.experts)[0] // gemm.top_k
        gate, up = by_torch.grouped(a[tokens], b, scale, offsets).chunk(2, 1)
        return by_torch.ACTIVATE["silu"](gate) * up, (1 + gate.abs()) * (1 + up.abs())
