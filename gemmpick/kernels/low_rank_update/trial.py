"""Random operands for a low-rank update, and the check against a float32 reference."""

import math

import torch

from gemmpick.core.key import Key
from gemmpick.kernels.backends.plan import Runner
from gemmpick.kernels.common.product_trial import Operands
from gemmpick.kernels.common.trial import Trial, is_within, slack
from gemmpick.kernels.grouped.routing import weight_copies
from gemmpick.kernels.low_rank_update.operation import sizes_of

_CHECKED_AT_ONCE = 2**26  # elements


class UpdateTrial(Trial):
    def __init__(self, key: Key, copies: int, device: torch.device, seed: int = 0) -> None:
        super().__init__(key, copies, device, seed)
        self._dtype, (m, n, k, batch) = str(key.as_dict()["dtype"]), sizes_of(key)
        shapes = (batch, m, k), (batch, k, n), (batch, m, n), (batch, m, n)
        self.sets = [
            Operands(*(self._random.normal(shape, self._dtype) for shape in shapes))
            for _ in range(weight_copies(4 * batch * m * n, copies))
        ]

    @staticmethod
    def memory_needed(problem: Key) -> int:
        m, n, k, batch = sizes_of(problem)
        checked = min(batch * m * n, max(m * n, _CHECKED_AT_ONCE))
        return batch * (4 * m * n + 6 * k * (m + n)) + 20 * checked

    def is_right(self, run: Runner, rounds_once: bool = True) -> bool:
        operands = self.sets[0]
        operands.c.fill_(math.nan)
        run(operands)
        k, at_once = operands.a.shape[2], max(1, _CHECKED_AT_ONCE // operands.c[0].numel())
        margin = slack(k, self._dtype, operands.c.dtype, rounds_once) * math.sqrt(k + 1)
        parts = zip(*(each.split(at_once) for each in operands[:4]), strict=True)
        return all(
            is_within(c, torch.baddbmm(addend.float(), a.float(), b.float()), margin)
            for a, b, c, addend in parts
        )
