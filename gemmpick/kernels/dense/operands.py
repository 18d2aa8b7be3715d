"""The tensors of one call, and torch's own product of them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from gemmpick.core.problem import PANEL
from gemmpick.kernels.backends.launch import Matrix
from gemmpick.kernels.common.call import Call, Slot, Strides
from gemmpick.kernels.common.product_trial import Operands
from gemmpick.kernels.dense.panels import unshuffled


class DenseForm(NamedTuple):
    """What a plan depends on beside the problem."""

    strides: Strides | None = None  # None: the tightest ones
    is_bias_aligned: bool = True


def operands_for(call: Call, make: Callable[[Slot, int, torch.dtype], Tensor]) -> Operands:
    """What a runner of `call` takes, as views of the vectors that `make` gives for a length."""
    problem, variant = call.problem, call.problem.variant
    shapes: dict[Slot, tuple[tuple[int, ...], str]] = {}
    for matrix in call[1:]:
        last_row = (problem.batch - 1) * matrix.batch_stride + (matrix.rows - 1) * matrix.row_stride
        shapes[Slot(matrix.pointer.slot)] = (last_row + matrix.length,), matrix.pointer.dtype
    if variant.preshuffled:
        shapes[Slot.B] = (1, problem.k // PANEL, problem.n, PANEL), problem.dtype
    if problem.bias:
        shapes[Slot.BIAS] = (problem.n,), problem.out_dtype
    if variant.scale != "none":
        m, n = (problem.m, problem.n) if variant.scale == "row" else (1, 1)
        shapes |= {Slot.SCALE_A: ((m, 1), "float32"), Slot.SCALE_B: ((1, n), "float32")}
    made = {
        slot.name.lower(): make(slot, math.prod(shape), getattr(torch, dtype)).view(shape)
        for slot, (shape, dtype) in shapes.items()
    }
    return Operands(**made)


def as_matrices(operands: Operands, call: Call) -> Operands:
    """With A, B and C viewed as `call` describes them, whatever shapes they came in."""
    problem = call.problem
    b = operands.b  # a preshuffled weight is no strided matrix, and keeps its shape
    return operands._replace(
        a=_view(operands.a, call.a, problem.batch, problem.layout[0]),
        b=b if problem.variant.preshuffled else _view(b, call.b, problem.batch, problem.layout[1]),
        c=_view(operands.c, call.c, problem.batch, "r"),
    )


def _view(memory: Tensor, matrix: Matrix, batch: int, order: str) -> Tensor:
    shape = batch, matrix.rows, matrix.length
    strides = matrix.batch_stride, matrix.row_stride, 1
    first = 0 if batch > 1 else 1
    rows = memory.as_strided(shape[first:], strides[first:])
    return rows if order == "r" else rows.mT


def torch_scaled_mm(
    a: Tensor, b: Tensor, out: Tensor | None, bias: Tensor | None,
    scale_a: Tensor, scale_b: Tensor, out_dtype: torch.dtype, fast_accum: bool,
) -> Tensor:  # fmt: skip
    b = unshuffled(b)
    return torch._scaled_mm(
        a, b, scale_a, scale_b, bias, out_dtype=out_dtype, use_fast_accum=fast_accum, out=out
    )


def vendor_product(operands: Operands, fast_accum: bool) -> Tensor:
    """Of matrices, or of batches of them, as `as_matrices` gives."""
    a, b, c, bias, scale_a, scale_b = operands
    if scale_a is not None and scale_b is not None:
        return torch_scaled_mm(a, b, c, bias, scale_a, scale_b, c.dtype, fast_accum)
    if a.dim() == 2:
        return torch.mm(a, b, out=c) if bias is None else torch.addmm(bias, a, b, out=c)
    return torch.bmm(a, b, out=c) if bias is None else torch.baddbmm(bias, a, b, out=c)
