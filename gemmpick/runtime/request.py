"""A product as the caller gave it, and the call that a kernel would make of it."""

import os
from functools import partial
from typing import NamedTuple

import torch
import triton
from torch import Tensor
from torch._C import _get_fp32_precision_getter

from gemmpick.kernels.card import describe
from gemmpick.kernels.operands import Operands, vendor_refusal
from gemmpick.kernels.panels import is_preshuffled, stand_in
from gemmpick.kernels.plan import Call
from gemmpick.problem import Gpu, Variant
from gemmpick.runtime.geometry import UnsupportedError, call_of, product_shape
from gemmpick.selector.cards import H100

INTERPRETED: bool = triton.knobs.runtime.interpret
UNSCALED_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
# The setting under which torch's kernels use TF32. With this variable, cuBLAS never does.
_TF32 = None if os.environ.get("NVIDIA_TF32_OVERRIDE") == "0" else "tf32"
# What `torch.backends.cuda.matmul.fp32_precision` reads, without its microsecond of look-up.
fp32_precision = partial(_get_fp32_precision_getter, "cuda", "matmul")


class Request(NamedTuple):
    """`c` is None where the output is ours to allocate, and `out_dtype` where nothing is scaled."""

    a: Tensor
    b: Tensor
    c: Tensor | None = None
    bias: Tensor | None = None
    scale_a: Tensor | None = None
    scale_b: Tensor | None = None
    out_dtype: torch.dtype | None = None
    fast_accum: bool = False

    @property
    def preshuffled(self) -> bool:
        return self.out_dtype is not None and is_preshuffled(self.b)

    @property
    def matrices(self) -> tuple[Tensor, Tensor]:
        """A and B, for their shapes and addresses."""
        return self.a, stand_in(self.b) if self.preshuffled else self.b

    def call(self) -> Call:
        (a, b), c, bias = self.matrices, self.c, self.bias
        out_dtype, shape = self.out_dtype or a.dtype, product_shape(a, b)
        given = [tensor for tensor in self[:6] if isinstance(tensor, Tensor)]
        if any(tensor.device != a.device or tensor.is_neg() for tensor in given):
            raise UnsupportedError("the tensors are on different devices, or lazily negated")
        if b.dtype != a.dtype or any(x is not None and x.dtype != out_dtype for x in (c, bias)):
            raise UnsupportedError("the tensors differ in dtype")
        if c is not None and c.shape != shape:
            raise UnsupportedError(f"the output's shape is {tuple(c.shape)}, not {shape}")
        if bias is not None and (b.dim() < 2 or (bias.shape, bias.stride()) != (shape[-1:], (1,))):
            raise UnsupportedError("the bias is not a contiguous vector, one value for each column")
        if out_dtype not in UNSCALED_DTYPES:
            raise UnsupportedError(f"no kernel gives {out_dtype}")
        c = torch.empty(shape, dtype=out_dtype, device="meta") if c is None else c
        scale = "none" if self.out_dtype is None else self._scale_mode()
        tf32 = uses_tf32(a.dtype)
        variant = Variant(scale, str(out_dtype), self.fast_accum, tf32, self.preshuffled)
        call = call_of(Operands(a, b, c, bias), variant)
        if refusal := vendor_refusal(call.problem):
            raise UnsupportedError(refusal)
        return call

    def _scale_mode(self) -> str:
        a, b = self.matrices
        scales = [x for x in (self.scale_a, self.scale_b) if x is not None and x.is_contiguous()]
        if [x.dtype for x in scales] == [torch.float32] * 2 and a.dim() == b.dim() == 2:
            if [x.numel() for x in scales] == [1, 1]:
                return "tensor"
            if [x.shape for x in scales] == [(a.shape[0], 1), (1, b.shape[1])]:
                return "row"
        raise UnsupportedError("the scales are not float32, one a tensor or one a row and column")


def uses_tf32(dtype: torch.dtype) -> bool:
    return dtype is torch.float32 and fp32_precision() == _TF32


def card_of(device: torch.device, dtype: torch.dtype) -> Gpu:
    if INTERPRETED and device.type != "meta":
        if dtype == torch.bfloat16:
            raise UnsupportedError("Triton's interpreter cannot multiply bfloat16")
        return H100
    if device.type != "cuda":
        raise UnsupportedError(f"they are on the {device.type} device")
    return describe(device.index)
