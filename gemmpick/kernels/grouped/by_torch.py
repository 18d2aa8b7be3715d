"""Grouped GEMM on torch's kernels."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor


def has_grouped_kernel(a: Tensor) -> bool:
    """Elsewhere `torch._grouped_mm` copies the offsets to the host, and loops over the groups."""
    if a.dtype != torch.bfloat16 or not a.is_cuda or torch.version.hip:
        return False
    return torch.cuda.get_device_capability(a.device)[0] in (9, 10)


def capturable_grouped_mm(operands: Sequence[Tensor]) -> Tensor:
    """The kernels that `torch._grouped_mm` runs, without its wait for the offsets."""
    a, b, _, offsets, on_host, _ = operands
    if has_grouped_kernel(a):
        return torch._grouped_mm(a, b, offsets)
    c = a.new_empty(len(a), b.shape[2])
    for group, rows in runs_of(on_host):
        torch.mm(a[rows], b[group], out=c[rows])
    return c


def runs_of(offsets: Tensor) -> list[tuple[int, slice]]:
    """Each group that has rows, and those rows."""
    spans = enumerate(pairwise([0, *offsets.tolist()]))
    return [(group, slice(start, end)) for group, (start, end) in spans if start < end]
