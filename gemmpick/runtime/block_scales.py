"""`scaled_mm` with a scale for each 1x128 block of A and each 128x128 block of B.

`torch._scaled_mm` takes such scales only in some strides and sizes. The op here takes any. The hook
stands in for its kernel as it does for torch's, and that kernel gives torch copies.
"""

from typing import Any, NoReturn

import torch
from torch import Tensor

from gemmpick.core.dtypes import FULL_ALIGNMENT
from gemmpick.core.errors import InputError
from gemmpick.kernels.block_scaled.problem import BLOCK, OUT_DTYPES
from gemmpick.kernels.block_scaled.vendor import takes_as_they_are, torch_product
from gemmpick.kernels.dense.operands import torch_scaled_mm

_FP8 = torch.float8_e4m3fn
_OUT_DTYPES = tuple(getattr(torch, name) for name in OUT_DTYPES)


def _by_torch(
    a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, bias: Tensor | None, dtype: torch.dtype,
    _: bool,
) -> Tensor:  # fmt: skip
    c = a.new_empty(a.shape[0], b.shape[1], dtype=dtype)
    torch_product(a, b, c, bias, scale_a, scale_b)
    return c


def _fake(a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    return a.new_empty(a.shape[0], b.shape[1], dtype=rest[3])


_library = torch.library.Library("gemmpick", "FRAGMENT")
_library.define(  # the hook finds the arguments by `_scaled_mm`'s names
    "block_scaled_mm(Tensor a, Tensor b, Tensor scale_a, Tensor scale_b, Tensor? bias, "
    "ScalarType out_dtype, bool use_fast_accum) -> Tensor"
)
_library.impl("block_scaled_mm", _by_torch, "CompositeExplicitAutograd")
torch.library.register_fake("gemmpick::block_scaled_mm", _fake, lib=_library)
_op = torch.ops.gemmpick.block_scaled_mm.default


def are_meant(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor) -> bool:
    """Whether either scale has the shape of such blocks, in a call that has no other meaning."""
    try:
        # With a scale for each column of B, it is one of torch's other forms.
        if scale_b.ndim == 0 or b.ndim != 2 or scale_b.shape[-1] == b.shape[1] or a.ndim != 2:
            return False
        if scale_a.numel() == 1 == scale_b.numel() or torch.float8_e5m2 in (a.dtype, b.dtype):
            return False
    except AttributeError:  # torch says which is no tensor
        return False
    of_a, of_b = _scale_shapes(a, b)
    return scale_b.shape == of_b or (scale_a.shape == of_a and of_a[1] > 1)


def _scale_shapes(a: Tensor, b: Tensor) -> tuple[tuple[int, int], tuple[int, int]]:
    blocks, columns = ((size + BLOCK - 1) // BLOCK for size in (a.shape[1], b.shape[1]))
    return (a.shape[0], blocks), (blocks, columns)


def check(
    a: Tensor, b: Tensor, out: Tensor | None, bias: Tensor | None,
    scale_a: Tensor, scale_b: Tensor, out_dtype: torch.dtype,
) -> None:  # fmt: skip
    if out_dtype not in _OUT_DTYPES:
        raise InputError(f"with block scales, out_dtype must be one of {', '.join(OUT_DTYPES)}")
    (m, k), n, (of_a, of_b), device = a.shape, b.shape[1], _scale_shapes(a, b), a.device
    for name, x, shape, dtype in (
        ("a", a, (m, k), _FP8),
        ("b", b, (k, n), _FP8),
        ("scale_a", scale_a, of_a, torch.float32),
        ("scale_b", scale_b, of_b, torch.float32),
        ("bias", bias, (n,), out_dtype),
        ("out", out, (m, n), out_dtype),
    ):
        if x is not None and (x.shape != shape or x.dtype != dtype or x.device != device):
            raise InputError(
                f"with block scales, {name} must be {dtype} of shape {list(shape)} on {device}, "
                f"not {x.dtype} of shape {list(x.shape)} on {x.device}"
            )


def product(
    a: Tensor, b: Tensor, out: Tensor | None, bias: Tensor | None,
    scale_a: Tensor, scale_b: Tensor, out_dtype: torch.dtype, _: bool,
) -> Tensor:  # fmt: skip
    """Call it as one of gemmpick's functions. No kernel has a faster way to accumulate."""
    check(a, b, out, bias, scale_a, scale_b, out_dtype)
    takes_bias = bias is None or (out_dtype != torch.float32 and _is_packed(bias))
    takes_out = out is None or _is_packed(out)
    if takes_bias and takes_out and takes_as_they_are(a, b, scale_a, scale_b):
        return torch_scaled_mm(a, b, out, bias, scale_a, scale_b, out_dtype, False)
    result = _op(a, b, scale_a, scale_b, bias, out_dtype, False)
    if result.requires_grad:
        result.register_hook(_refuse_gradient)
    return result if out is None else out.copy_(result)


def _is_packed(x: Tensor) -> bool:
    return x.is_contiguous() and x.data_ptr() % FULL_ALIGNMENT == 0


def _refuse_gradient(_: Tensor) -> NoReturn:
    raise RuntimeError("scaled_mm has no gradient, as torch._scaled_mm has none")
