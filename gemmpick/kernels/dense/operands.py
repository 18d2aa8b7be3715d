"""The form of a dense product's operands, and torch's own product of them."""

from typing import NamedTuple

import torch
from torch import Tensor

from gemmpick.kernels.common.call import Strides
from gemmpick.kernels.common.product_trial import Operands
from gemmpick.kernels.dense.panels import unshuffled


class DenseForm(NamedTuple):
    """What a plan depends on beside the problem."""

    strides: Strides | None = None  # None: the tightest ones
    is_bias_aligned: bool = True
    are_scales_aligned: bool = True


def torch_scaled_mm(
    a: Tensor, b: Tensor, out: Tensor | None, bias: Tensor | None,
    scale_a: Tensor, scale_b: Tensor, out_dtype: torch.dtype, fast_accum: bool,
) -> Tensor:  # fmt: skip
    b = unshuffled(b)
    return torch._scaled_mm(
        a, b, scale_a, scale_b, bias, out_dtype=out_dtype, use_fast_accum=fast_accum, out=out
    )


def vendor_product(operands: Operands, fast_accum: bool) -> Tensor:
    """A, B and C are matrices, or batches of them."""
    a, b, c, bias, scale_a, scale_b = operands
    if scale_a is not None and scale_b is not None:
        return torch_scaled_mm(a, b, c, bias, scale_a, scale_b, c.dtype, fast_accum)
    if a.dim() == 2:
        return torch.mm(a, b, out=c) if bias is None else torch.addmm(bias, a, b, out=c)
    return torch.bmm(a, b, out=c) if bias is None else torch.baddbmm(bias, a, b, out=c)
