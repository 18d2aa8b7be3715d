"""Random operands for `grouped_mm`, and the check of a result against a float32 reference."""

import math
from functools import cached_property, partial

import torch

from gemmpick.core.key import Key
from gemmpick.kernels.backends.plan import Runner
from gemmpick.kernels.common.trial import Trial, is_within, slack
from gemmpick.kernels.grouped.by_torch import runs_of
from gemmpick.kernels.grouped.call import GroupedOperands
from gemmpick.kernels.grouped.operation import sizes_of
from gemmpick.kernels.grouped.routing import routings, weight_copies


class GroupedTrial(Trial):
    def __init__(self, key: Key, copies: int, device: torch.device, seed: int = 0) -> None:
        super().__init__(key, copies, device, seed)
        named, (rows, groups, n, k) = key.as_dict(), sizes_of(key)
        self._dtype = str(named["dtype"])
        normal = partial(self._random.normal, dtype=self._dtype)
        weights = [
            normal((groups, n, k)).mT if named["layout"] == "rc" else normal((groups, k, n))
            for _ in range(weight_copies(2 * groups * n * k, copies))
        ]
        self.sets = []
        for copy, ids in enumerate(routings(rows, 1, groups, float(named["skew"]), copies, device)):
            a, b = normal((rows, k)), weights[copy % len(weights)]
            offsets = ids.flatten().bincount(minlength=groups).cumsum(0).int()
            self.sets.append(GroupedOperands(a, b, a.new_empty(rows, n), offsets, offsets.cpu()))

    @staticmethod
    def memory_needed(problem: Key) -> int:
        rows, groups, n, k = sizes_of(problem)
        return 2 * groups * n * k + 4 * n * k + rows * (6 * k + 20 * n + 8 * groups)

    def is_right(self, run: Runner, rounds_once: bool = True) -> bool:
        """torch's kernel gives a new tensor, and ours fill C."""
        operands = self.sets[0]
        operands.c.fill_(math.nan)
        given = run(operands)
        result, k = given if isinstance(given, torch.Tensor) else operands.c, operands.a.shape[1]
        allowed = slack(k, self._dtype, result.dtype, rounds_once)
        return is_within(result, self._exact, allowed * math.sqrt(k))

    @cached_property
    def _exact(self) -> torch.Tensor:
        a, b, c, offsets, *_ = self.sets[0]
        exact = torch.empty_like(c, dtype=torch.float32)
        for group, rows in runs_of(offsets):
            torch.mm(a[rows].float(), b[group].float(), out=exact[rows])
        return exact
