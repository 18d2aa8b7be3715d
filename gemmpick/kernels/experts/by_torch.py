"""The two GEMMs on torch's kernels, for any device, dtype and strides, and with gradients."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from gemmpick.kernels.block_scaled.problem import LARGEST, LEAST_SCALE
from gemmpick.kernels.block_scaled.vendor import quantised
from gemmpick.kernels.grouped.by_torch import has_grouped_kernel
from gemmpick.kernels.grouped.product import CLAMPED_SWIGLU, SCALE_BLOCK, Gate

ACTIVATE: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
}
_MOST_GATHERED = 2**28  # elements of matrices that are copied at once
_MOST_GROUPS = 1023  # of torch's grouped kernel


def gate_up(
    x: Tensor, b: Tensor, scale: Tensor | None, ids: Tensor, gate: Gate,
    offsets_on_host: Tensor | None = None, bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """The sorted rows, `places` and `offsets`."""
    order, places, offsets = sort_pairs(ids, len(b))
    rows = rounded_for(x, b, scale)[order // ids.shape[1]]
    rows = _with_bias(grouped(rows, b, scale, offsets, offsets_on_host), bias, offsets)
    return gated(rows, gate), places, offsets


def gated(rows: Tensor, form: Gate) -> Tensor:
    gate, up = (rows[:, ::2], rows[:, 1::2]) if form.interleaved else rows.chunk(2, 1)
    if form.activation != CLAMPED_SWIGLU:
        return ACTIVATE[form.activation](gate) * up
    gate, up = gate.clamp(max=form.limit), up.clamp(-form.limit, form.limit)
    return gate * torch.sigmoid(form.alpha * gate) * (up + 1)


def down(
    a: Tensor, b: Tensor, scale: Tensor | None, weights: Tensor, places: Tensor, offsets: Tensor,
    offsets_on_host: Tensor | None = None, bias: Tensor | None = None,
) -> Tensor:  # fmt: skip
    rows = grouped(rounded_for(a, b, scale), b, scale, offsets, offsets_on_host)
    return weighted_sum(_with_bias(rows, bias, offsets), weights, places).to(a.dtype)


def _with_bias(rows: Tensor, bias: Tensor | None, offsets: Tensor) -> Tensor:
    return rows if bias is None else rows + bias[_expert_of_each(rows, offsets)]


def _expert_of_each(rows: Tensor, offsets: Tensor) -> Tensor:
    """The last expert stands in for rows after the last offset."""
    numbers = torch.arange(len(rows), dtype=offsets.dtype, device=rows.device)
    return torch.searchsorted(offsets, numbers, right=True).clamp(max=len(offsets) - 1)


def sort_pairs(ids: Tensor, experts: int) -> tuple[Tensor, Tensor, Tensor]:
    """The pair of each row, `places` and `offsets`."""
    ids = ids.flatten()
    is_known = (ids >= 0) & (ids < experts)
    ordered, order = ids.where(is_known, experts).sort(stable=True)
    count = partial(torch.arange, device=ids.device)
    rows = count(len(ids), dtype=torch.int32)
    places = torch.empty_like(rows).scatter_(0, order, rows).where(is_known, -1)
    offsets = torch.searchsorted(
        ordered, count(experts, dtype=ids.dtype), right=True, out_int32=True
    )
    return order, places, offsets


def weighted_sum(rows: Tensor, weights: Tensor, places: Tensor) -> Tensor:
    """Sums in float32 at least. A pair with no place adds nothing, even a NaN row or weight."""
    places = places.view(weights.shape)
    wide = torch.promote_types(rows.dtype, torch.float32)
    chosen = rows[places].where(places[..., None] >= 0, 0)
    return (chosen * weights.to(wide).where(places >= 0, 0)[..., None]).sum(1)


def is_by_channel(b: Tensor, scale: Tensor | None) -> bool:
    """Whether each row of the matrices has one scale."""
    return scale is not None and scale.shape[-2:] == (b.shape[-2], 1)


def rounded_for(x: Tensor, b: Tensor, scale: Tensor | None) -> Tensor:
    """Rounds x to fp8 if `b` is, by rows or by 1x128 blocks. Keeps the dtype and the gradient."""
    if scale is None or not x.numel():
        return x
    if is_by_channel(b, scale):
        wide = x.detach().float()
        each = (wide.abs().amax(1, keepdim=True) * (1 / LARGEST)).clamp(min=LEAST_SCALE)
        values = (wide * each.reciprocal()).to(b.dtype)
    else:
        values, scales = quantised(x.detach())
        each = scales.repeat_interleave(SCALE_BLOCK, 1)[:, : x.shape[1]]
    result = (values.float() * each).to(x.dtype)
    return result + (x - x.detach()) if x.requires_grad else result


def dequantised(b: Tensor, scale: Tensor | None, dtype: torch.dtype) -> Tensor:
    if scale is None:
        return b.to(dtype)
    if is_by_channel(b, scale):
        return b.to(dtype).mul_(scale)
    if not (b.shape[-2] % SCALE_BLOCK or b.shape[-1] % SCALE_BLOCK):  # with no float32 copies
        blocks = b.to(dtype).unflatten(-1, (-1, SCALE_BLOCK)).unflatten(-3, (-1, SCALE_BLOCK))
        return blocks.mul_(scale[..., None, :, None]).reshape(b.shape)
    for axis in (-1, -2):
        scale = scale.repeat_interleave(SCALE_BLOCK, axis).narrow(axis, 0, b.shape[axis])
    return (b.float() * scale).to(dtype)


def grouped(
    a: Tensor, b: Tensor, scale: Tensor | None, offsets: Tensor, on_host: Tensor | None = None
) -> Tensor:
    """Each expert's rows times its transposed matrix. Rows after the last offset are undefined."""
    if a.is_meta:  # where the offsets have no values
        return a @ dequantised(b, scale, a.dtype)[0].T
    needs_gradient = torch.is_grad_enabled() and (a.requires_grad or b.requires_grad)
    if len(a) and not needs_gradient and scale is None and _suits_grouped_kernel(a, b):
        return torch._grouped_mm(a, b.mT, offsets)
    with torch.autocast(a.device.type, enabled=False):
        if len(a) and on_host is None and a.is_cuda and torch.cuda.is_current_stream_capturing():
            return row_by_row(a, b, scale, offsets)
        return _expert_by_expert(a, b, scale, offsets if on_host is None else on_host)


def _suits_grouped_kernel(a: Tensor, b: Tensor) -> bool:
    is_aligned = not (b.shape[1] % 8 or b.shape[2] % 8 or b.data_ptr() % 16)
    is_packed = a.is_contiguous() and b.is_contiguous() and a.dtype == b.dtype
    return is_aligned and is_packed and len(b) <= _MOST_GROUPS and has_grouped_kernel(a)


def _expert_by_expert(a: Tensor, b: Tensor, scale: Tensor | None, offsets: Tensor) -> Tensor:
    """Waits for the offsets. The first expert always runs, so that no gradient is None."""
    *runs, rest = a.tensor_split(offsets.tolist())
    scales = [None] * len(b) if scale is None else scale.unbind()
    products = [
        rows @ dequantised(matrix, own, a.dtype).T
        for expert, (rows, matrix, own) in enumerate(zip(runs, b.unbind(), scales, strict=True))
        if len(rows) or not expert
    ]
    return torch.cat([*products, a.new_zeros(len(rest), b.shape[1])])


def row_by_row(a: Tensor, b: Tensor, scale: Tensor | None, offsets: Tensor) -> Tensor:
    """Copies a matrix for each row. That is slow, but does not wait for the offsets."""
    experts = _expert_of_each(a, offsets)
    products, at_once = [], max(1, _MOST_GATHERED // b[0].numel())
    for some, own in zip(a.split(at_once), experts.split(at_once), strict=True):
        matrices = dequantised(b[own], None if scale is None else scale[own], a.dtype)
        products.append(torch.bmm(matrices, some[..., None]).squeeze(2))
    return torch.cat(products)
