"""Random operands for the weight gradient, and the check against a float32 reference."""

import math
from functools import cached_property

import torch
from torch import Tensor

from gemmpick.core.key import Key
from gemmpick.kernels.backends.plan import Runner
from gemmpick.kernels.common.trial import Trial, is_within, slack
from gemmpick.kernels.grouped.call import GroupedOperands
from gemmpick.kernels.grouped.routing import routings, weight_copies
from gemmpick.kernels.grouped_gradient.by_torch import outer_products_by_torch
from gemmpick.kernels.grouped_gradient.operation import sizes_of

_CHECKED_AT_ONCE = 2**24  # elements


class GradientTrial(Trial):
    def __init__(self, key: Key, copies: int, device: torch.device, seed: int = 0) -> None:
        super().__init__(key, copies, device, seed)
        named, (rows, groups, m, n) = key.as_dict(), sizes_of(key)
        self._dtype = dtype = str(named["dtype"])
        outputs = [
            torch.empty(groups, m, n, dtype=getattr(torch, dtype), device=device)
            for _ in range(weight_copies(2 * groups * m * n, copies))
        ]
        self.sets = []
        for copy, ids in enumerate(routings(rows, 1, groups, float(named["skew"]), copies, device)):
            a, b = (self._random.normal((rows, side), dtype) for side in (m, n))
            offsets = ids.flatten().bincount(minlength=groups).cumsum(0).int()
            c = outputs[copy % len(outputs)]
            self.sets.append(GroupedOperands(a, b, c, offsets, offsets.cpu()))

    @staticmethod
    def memory_needed(problem: Key) -> int:
        rows, groups, m, n = sizes_of(problem)
        return (8 * groups + 16) * m * n + rows * (6 * (m + n) + 8 * groups)

    def is_right(self, run: Runner, rounds_once: bool = True) -> bool:
        """torch's kernel gives a new tensor, and ours fill C."""
        operands = self.sets[0]
        operands.c.fill_(math.nan)
        given = run(operands)
        result = given if isinstance(given, Tensor) else operands.c
        return are_sums_right(result, self._exact, operands.offsets_on_host, rounds_once)

    @cached_property
    def _exact(self) -> Tensor:
        a, b, _, offsets, on_host, _ = self.sets[0]
        return outer_products_by_torch(a.float(), b.float(), offsets, on_host)


def are_sums_right(result: Tensor, exact: Tensor, offsets: Tensor, rounds_once: bool) -> bool:
    """For sums of products of normal values. A few groups at a time, which takes less memory."""
    dtype = str(result.dtype).removeprefix("torch.")
    sizes = offsets.diff(prepend=offsets.new_zeros(1)).tolist()
    margins = exact.new_tensor([slack(k, dtype, result.dtype, rounds_once) * k**0.5 for k in sizes])
    at_once = max(1, _CHECKED_AT_ONCE // exact[0].numel())
    runs = (each.split(at_once) for each in (result, exact, margins[:, None, None]))
    return all(is_within(*run) for run in zip(*runs, strict=True))
