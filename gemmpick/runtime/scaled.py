"""The forms of `scaled_mm` that `torch._scaled_mm` takes only in part.

It takes block scales only in some strides and sizes, and for a float32 output it takes no bias, and
row scales only on some cards. The op here takes all of these. The hook stands in for the op's
kernel as it does for torch's, and that kernel turns the call into ones that torch takes.
"""

from typing import Any, NoReturn

import torch
from torch import Tensor

from gemmpick.core.dtypes import FULL_ALIGNMENT
from gemmpick.core.errors import InputError
from gemmpick.kernels.block_scaled.problem import BLOCK, OUT_DTYPES
from gemmpick.kernels.block_scaled.vendor import has_kernel, takes_as_they_are, torch_product
from gemmpick.kernels.dense.operands import torch_scaled_mm
from gemmpick.kernels.dense.panels import is_preshuffled

_OUT_DTYPES = tuple(getattr(torch, name) for name in OUT_DTYPES)


def _by_torch(
    a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, bias: Tensor | None, dtype: torch.dtype,
    fast_accum: bool,
) -> Tensor:  # fmt: skip
    if has_block_scales(a, b, scale_a, scale_b):
        c = a.new_empty(a.shape[0], b.shape[1], dtype=dtype)
        torch_product(a, b, c, bias, scale_a, scale_b)
        return c
    if scale_a.numel() == 1 == scale_b.numel() or has_kernel(a.device):
        c = torch_scaled_mm(a, b, None, None, scale_a, scale_b, dtype, fast_accum)
    else:  # only cuBLAS writes float32 with row scales, on the cards where it has block scales
        one = scale_a.new_ones(())
        c = torch_scaled_mm(a, b, None, None, one, one, dtype, fast_accum).mul_(scale_a * scale_b)
    return c if bias is None else c.add_(bias)


def _fake(a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    return a.new_empty(a.shape[0], _columns(b), dtype=rest[3])


def _columns(b: Tensor) -> int:
    return b.shape[2 if is_preshuffled(b) else 1]


_library = torch.library.Library("gemmpick", "FRAGMENT")
_library.define(  # the hook finds the arguments by `_scaled_mm`'s names
    "any_scaled_mm(Tensor a, Tensor b, Tensor scale_a, Tensor scale_b, Tensor? bias, "
    "ScalarType out_dtype, bool use_fast_accum) -> Tensor"
)
_library.impl("any_scaled_mm", _by_torch, "CompositeExplicitAutograd")
torch.library.register_fake("gemmpick::any_scaled_mm", _fake, lib=_library)
_op = torch.ops.gemmpick.any_scaled_mm.default


def has_block_scales(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor) -> bool:
    """Whether either scale has the shape of 1x128 or 128x128 blocks, and no other meaning."""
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


def check_blocks(
    a: Tensor, b: Tensor, out: Tensor | None, bias: Tensor | None,
    scale_a: Tensor, scale_b: Tensor, out_dtype: torch.dtype,
) -> None:  # fmt: skip
    if out_dtype not in _OUT_DTYPES:
        raise InputError(f"with block scales, out_dtype must be one of {', '.join(OUT_DTYPES)}")
    (m, k), n, (of_a, of_b), device = a.shape, b.shape[1], _scale_shapes(a, b), a.device
    for name, x, shape, dtype in (
        ("a", a, (m, k), torch.float8_e4m3fn),
        ("b", b, (k, n), torch.float8_e4m3fn),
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


def by_blocks(
    a: Tensor, b: Tensor, out: Tensor | None, bias: Tensor | None,
    scale_a: Tensor, scale_b: Tensor, out_dtype: torch.dtype, _: bool,
) -> Tensor:  # fmt: skip
    """The last argument, `fast_accum`, is ignored, as no kernel has a faster way to sum."""
    check_blocks(a, b, out, bias, scale_a, scale_b, out_dtype)
    takes_bias = bias is None or (out_dtype != torch.float32 and _is_packed(bias))
    takes_out = out is None or _is_packed(out)
    if takes_bias and takes_out and takes_as_they_are(a, b, scale_a, scale_b):
        return torch_scaled_mm(a, b, out, bias, scale_a, scale_b, out_dtype, False)
    return by_own_op(a, b, out, bias, scale_a, scale_b, out_dtype, False)


def torch_may_refuse(
    a: Tensor, b: Tensor, out: Tensor | None, bias: Tensor | None,
    scale_a: Tensor, scale_b: Tensor, out_dtype: torch.dtype, _: bool,
) -> bool:  # fmt: skip
    """Whether it is a sound call for a float32 output, with a bias or with row scales."""
    if out_dtype != torch.float32:
        return False
    try:
        m, n = a.shape[0], _columns(b)
        by_rows = (scale_a.shape, scale_b.shape) == ((m, 1), (1, n))
        has_bias = bias is not None and scale_a.numel() == 1 == scale_b.numel()
        wanted = (bias, (n,)), (out, (m, n)), (scale_a, scale_a.shape), (scale_b, scale_b.shape)
        are_sound = all(x is None or (x.shape, x.dtype) == (y, out_dtype) for x, y in wanted)
    except (AttributeError, IndexError):  # torch says which argument is wrong
        return False
    return are_sound and (by_rows or has_bias)


def by_own_op(a: Tensor, b: Tensor, out: Tensor | None, bias: Tensor | None, *rest: Any) -> Tensor:
    result = _op(a, b, *rest[:2], bias, *rest[2:])
    if result.requires_grad:
        result.register_hook(_refuse_gradient)
    return result if out is None else out.copy_(result)


def _is_packed(x: Tensor) -> bool:
    return x.is_contiguous() and x.data_ptr() % FULL_ALIGNMENT == 0


def _refuse_gradient(_: Tensor) -> NoReturn:
    raise RuntimeError("scaled_mm has no gradient, as torch._scaled_mm has none")
