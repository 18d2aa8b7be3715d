"""The weight gradient on torch's kernels."""

from itertools import pairwise

import torch
from torch import Tensor

from gemmpick.kernels.grouped.by_torch import has_grouped_kernel

_MOST_GROUPS = 1023  # of torch's grouped kernel


def suits_grouped_kernel(a: Tensor, b: Tensor, groups: int) -> bool:
    """For operands that are contiguous, or the transposes of such."""
    starts = a.data_ptr() | b.data_ptr() | (a.shape[1] | b.shape[-1]) * a.itemsize
    return has_grouped_kernel(a) and groups <= _MOST_GROUPS and not starts % 16


def outer_products_by_torch(
    a: Tensor, b: Tensor, offsets: Tensor, on_host: Tensor | None = None
) -> Tensor:
    """Of contiguous operands. torch's grouped kernel does not promise zeros for an empty group."""
    if suits_grouped_kernel(a, b, len(offsets)):
        return torch._grouped_mm(a.T, b, offsets)
    c = a.new_empty(len(offsets), a.shape[1], b.shape[1])
    if on_host is None and a.is_cuda and torch.cuda.is_current_stream_capturing():
        return _masked_products(a, b, offsets, c)
    ends = (offsets if on_host is None else on_host).tolist()
    for matrix, (start, end) in zip(c, pairwise([0, *ends]), strict=True):
        torch.mm(a[start:end].T, b[start:end], out=matrix)
    return c


def _masked_products(a: Tensor, b: Tensor, offsets: Tensor, c: Tensor) -> Tensor:
    """Multiplies all the rows for each group. That is slow, but does not wait for the offsets."""
    numbers = torch.arange(len(a), dtype=offsets.dtype, device=a.device)
    groups = torch.searchsorted(offsets, numbers, right=True)[:, None]
    for group, matrix in enumerate(c):
        torch.mm(a.where(groups == group, 0).T, b.where(groups == group, 0), out=matrix)
    return c
