"""Random operands for `grouped_mm`, and the check of a result against a float32 reference."""

import math
from functools import cached_property

import torch

from gemmpick.core.key import Key
from gemmpick.kernels.backends.plan import Runner
from gemmpick.kernels.grouped.by_torch import runs_of
from gemmpick.kernels.grouped.call import GroupedOperands
from gemmpick.kernels.grouped.operation import sizes_of
from gemmpick.kernels.grouped.routing import offsets_of, routings, weight_copies


def sum_slack(k: int) -> float:
    """The error of a float32 sum in any order, truncated, relative to a typical sum."""
    return 2**-14 + k * 2**-25


def is_within(result: torch.Tensor, exact: torch.Tensor, margin: torch.Tensor | float) -> bool:
    """Rounding keeps order, so a value within the margin rounds to within these. NaN is not."""
    least, most = (exact - margin).to(result.dtype), (exact + margin).to(result.dtype)
    return torch.equal(result.clamp(least, most), result)


class GroupedTrial:
    def __init__(self, key: Key, copies: int, device: torch.device) -> None:
        named, (rows, groups, n, k) = key.as_dict(), sizes_of(key)
        dtype = getattr(torch, str(named["dtype"]))

        def normal(*shape: int) -> torch.Tensor:
            return torch.randn(shape, dtype=dtype, device=device)

        weights = [
            normal(groups, n, k).mT if named["layout"] == "rc" else normal(groups, k, n)
            for _ in range(weight_copies(2 * groups * n * k, copies))
        ]
        self.sets = []
        for copy, ids in enumerate(routings(rows, 1, groups, float(named["skew"]), copies, device)):
            a, b, offsets = normal(rows, k), weights[copy % len(weights)], offsets_of(ids, groups)
            self.sets.append(GroupedOperands(a, b, a.new_empty(rows, n), offsets, offsets.cpu()))

    def prepare(self) -> None:
        self._exact  # noqa: B018

    def is_right(self, run: Runner, rounds_once: bool = True) -> bool:
        """torch's kernel gives a new tensor, and ours fill C."""
        operands = self.sets[0]
        operands.c.fill_(math.nan)
        given = run(operands)
        result, k = given if isinstance(given, torch.Tensor) else operands.c, operands.a.shape[1]
        slack = sum_slack(k) + (0 if rounds_once else 8 * torch.finfo(result.dtype).eps)
        return is_within(result, self._exact, slack * math.sqrt(k))

    @cached_property
    def _exact(self) -> torch.Tensor:
        a, b, c, offsets, *_ = self.sets[0]
        exact = torch.empty_like(c, dtype=torch.float32)
        for group, rows in runs_of(offsets):
            torch.mm(a[rows].float(), b[group].float(), out=exact[rows])
        return exact
