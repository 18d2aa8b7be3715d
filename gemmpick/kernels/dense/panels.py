"""The order of a preshuffled fp8 weight.

K is cut into panels, each of which holds its part of every row. A kernel's step then reads one run
of memory, where a plain weight gives it a short piece of each of many rows.

The tensor's shape is (N / rows, K / columns, rows, columns). As it spells out the blocking, a saved
weight stays readable if the blocking changes.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from gemmpick.core.dtypes import FP8
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.problem import PANEL, Problem, Variant

_TRIED_M = [2**power for power in range(16)]
_TRIED_VARIANTS = [Variant(scale, "bfloat16", preshuffled=True) for scale in ("row", "tensor")]


def is_worth_shuffling(n: int, k: int, pick: Callable[[Problem], Instance]) -> bool:
    """torch's kernel needs a plain copy on every call, so some pick must be one of ours."""
    return any(
        pick(Problem(m, n, k, dtype=FP8, variant=variant)) != VENDOR
        for m in _TRIED_M
        for variant in _TRIED_VARIANTS
    )


def is_preshuffled(b: object) -> bool:
    if not isinstance(b, Tensor) or b.dim() != 4 or b.dtype != torch.float8_e4m3fn:
        return False
    return b.shape[0] == 1 and b.shape[3] == PANEL and b.is_contiguous()


def shuffled(b: Tensor) -> Tensor:
    """A preshuffled copy of a column-major K by N matrix."""
    k, n = b.shape
    return b.t().reshape(1, n, k // PANEL, PANEL).transpose(1, 2).contiguous()


def unshuffled(b: Tensor) -> Tensor:
    """A column-major K by N copy of a preshuffled weight. Anything else is returned as it is."""
    if not is_preshuffled(b):
        return b
    words = b.view(torch.int64)  # torch copies element by element, so wide ones are faster
    return words.transpose(1, 2).reshape(b.shape[2], -1).view(b.dtype).t()


def stand_in(b: Tensor) -> Tensor:
    """A view with the shape and strides of `unshuffled(b)`, and meaningless values."""
    return b.view(b.shape[2], -1).t()
