"""Random operands for one of the six GEMMs, and the check against a float32 reference."""

import math
from functools import cached_property

import torch
from torch import Tensor

from gemmpick.core.key import Key
from gemmpick.kernels.backends.plan import Runner
from gemmpick.kernels.common.trial import Trial, is_within, slack
from gemmpick.kernels.experts.by_torch import sort_pairs
from gemmpick.kernels.experts_training.by_torch import BY_TORCH, Written
from gemmpick.kernels.experts_training.operands import TrainingForm, TrainingOperands, new_outputs
from gemmpick.kernels.experts_training.problem import DOWN_INPUT, OF_WEIGHTS, TrainingGemm
from gemmpick.kernels.grouped.routing import routings, weight_copies
from gemmpick.kernels.grouped_gradient.trial import are_sums_right

_POISON = -2
_ROUNDINGS = 4  # each row is rounded before a token's are summed, and a gate multiplies errors


class TrainingTrial(Trial):
    def __init__(self, key: Key, copies: int, device: torch.device, seed: int = 0) -> None:
        super().__init__(key, copies, device, seed)
        self._gemm = gemm = TrainingGemm.of(key)
        normal, (of_a, of_b, _) = self._random.normal, gemm.shapes
        count = weight_copies(2 * math.prod(gemm.matrices), copies)
        matrices = [normal(gemm.matrices, gemm.dtype, of_a[1] ** -0.5) for _ in range(count)]
        self.sets = []
        for copy, ids in enumerate(routings(*gemm[:3], gemm.skew, copies, device)):
            a = normal(of_a, gemm.dtype)
            if gemm.gemm in OF_WEIGHTS:
                given = TrainingOperands(a, normal(of_b, gemm.dtype), matrices[copy % count])
            else:
                given = TrainingOperands(a, matrices[copy % count])
                given = given._replace(**new_outputs(gemm, TrainingForm(), a))
            if gemm.gemm == DOWN_INPUT:
                given = given._replace(sums=normal(given.c.shape, gemm.dtype))
            order, places, offsets = sort_pairs(ids, gemm.experts)
            given = given._replace(ids=ids, order=order.int(), places=places, offsets=offsets)
            weights, on_host = normal(ids.shape, "float32").softmax(1), offsets.to("cpu", copy=True)
            self.sets.append(given._replace(weights=weights, offsets_on_host=on_host))

    @staticmethod
    def memory_needed(problem: Key) -> int:
        gemm = TrainingGemm.of(problem)
        matrices = (8 if gemm.gemm in OF_WEIGHTS else 2) * math.prod(gemm.matrices)
        rows = gemm.pairs * (24 * gemm.hidden + 72 * gemm.intermediate)
        return matrices + 16 * math.prod(gemm.matrices[1:]) + rows + 12 * gemm.tokens * gemm.experts

    def is_right(self, run: Runner, rounds_once: bool = True) -> bool:
        """torch's kernels give new tensors, and ours fill those of the operands."""
        gemm, operands, exact = self._gemm, self.sets[0], self._exact
        outputs = {name: getattr(operands, name) for name in exact}
        for name, tensor in outputs.items():
            if tensor.is_floating_point():
                tensor.fill_(math.nan)
            else:  # later calls need the routing whole
                outputs[name] = torch.full_like(tensor, _POISON)
        given = run(operands._replace(**outputs))
        written = given if isinstance(given, dict) else outputs
        if gemm.gemm in OF_WEIGHTS:
            return are_sums_right(written["c"], exact["c"], operands.offsets_on_host, rounds_once)
        dtype, k = operands.a.dtype, operands.a.shape[1]
        allowed = _ROUNDINGS * (slack(k, gemm.dtype, dtype, rounds_once) + torch.finfo(dtype).eps)
        return all(_is_near(written[name], wanted, allowed) for name, wanted in exact.items())

    @cached_property
    def _exact(self) -> Written:
        given = self.sets[0]
        widened = "a", "b" if self._gemm.gemm in OF_WEIGHTS else "sums"
        wide = {name: x.float() for name in widened if (x := getattr(given, name)) is not None}
        return BY_TORCH[self._gemm.gemm](given._replace(**wide))


def _is_near(result: Tensor, exact: Tensor, allowed: float) -> bool:
    """The error that is `allowed` is a share of a value's own size plus a typical size."""
    if not exact.is_floating_point():
        return torch.equal(result, exact)
    return is_within(result, exact, allowed * (exact.abs() + exact.square().mean().sqrt()))
