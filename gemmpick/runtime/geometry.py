"""From the shapes, strides and addresses of tensors to the one strided batch that a kernel runs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from gemmpick.kernels.operands import Operands
from gemmpick.kernels.plan import Call
from gemmpick.problem import ITEM_BYTES, Problem, Variant, alignment_of

Axis = tuple[int, int]  # size, stride


class UnsupportedError(Exception):
    """Only torch can run these tensors, or say what is wrong with them."""


class _Stack(NamedTuple):
    """A tensor as matrices."""

    batch: list[Axis]
    rows: Axis
    columns: Axis


def product_shape(a: torch.Tensor, b: torch.Tensor) -> tuple[int, ...]:
    if not (a.dim() and b.dim()) or a.shape[-1] != b.shape[max(0, b.dim() - 2)]:
        raise UnsupportedError(f"shapes {tuple(a.shape)} and {tuple(b.shape)} do not multiply")
    try:
        batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except RuntimeError as error:
        raise UnsupportedError(str(error)) from None
    return *batch, *a.shape[-2:-1], *(b.shape[-1:] if b.dim() > 1 else ())


def call_of(operands: Operands, variant: Variant) -> Call:
    """`operands.c` has the product's shape. It may be a meta tensor, for one not yet allocated."""
    a, b, c, bias = operands[:4]
    if 0 in (a.numel(), b.numel()):
        raise UnsupportedError("an operand is empty")
    left = _stack(a, lacks_rows=a.dim() == 1)
    right = _stack(b, lacks_columns=b.dim() == 1)
    out = _stack(c, lacks_rows=a.dim() == 1, lacks_columns=b.dim() == 1)
    if not right.batch:  # one B for every row of A: a single taller product, if memory allows
        rows = _merged([*left.batch, left.rows]), _merged([*out.batch, out.rows])
        if rows[0] and rows[1]:
            left, out = _Stack([], rows[0], left.columns), _Stack([], rows[1], out.columns)
    sizes = [size for size, _ in out.batch]
    layout, strides, alignment = "", [], []
    for tensor, stack, order in ((a, left, "rc"), (b, right, "cr"), (c, out, "r")):
        letter, row_stride = _layout(stack, order)
        batch_stride = _batch_stride(stack.batch, sizes)
        layout += letter
        strides.append((row_stride, batch_stride))
        steps = (row_stride | batch_stride) * tensor.element_size()
        alignment.append(alignment_of(tensor.data_ptr() | steps))
    if math.prod(sizes) > 1 and strides[2][1] == 0:
        raise UnsupportedError("the output's batch entries overlap")
    (m, _), (k, _), (n, _) = left.rows, left.columns, right.columns
    dtype = str(a.dtype).removeprefix("torch.")
    if dtype not in ITEM_BYTES:
        raise UnsupportedError(f"there are no kernels for {dtype}")
    problem = Problem.checked(
        m, n, k, math.prod(sizes), layout[:2], dtype, bias is not None, alignment, variant
    )
    return Call.of(problem, tuple(strides))


def _stack(tensor: torch.Tensor, lacks_rows: bool = False, lacks_columns: bool = False) -> _Stack:
    axes = list(zip(tensor.shape, tensor.stride(), strict=True))
    columns = (1, 0) if lacks_columns else axes.pop()
    rows = (1, 0) if lacks_rows else axes.pop()
    return _Stack(axes, rows, columns)


def _merged(axes: Sequence[Axis]) -> Axis | None:
    """One axis that visits the same memory in the same order, if there is one."""
    total, step = 1, 0
    for size, stride in reversed(axes):
        if size == 1:
            continue
        if total == 1:
            step = stride
        elif stride != total * step:
            return None
        total *= size
    return total, step


def _layout(stack: _Stack, order: str) -> tuple[str, int]:
    """The first letter of `order` that fits, and the stride between rows in memory.

    An axis of size one is never stepped along, so its stride says nothing.
    """
    for letter in order:
        (count, apart), (length, step) = stack[1:] if letter == "r" else stack[:0:-1]
        if (step == 1 or length == 1) and (count == 1 or apart >= length):
            return letter, length if count == 1 else apart
    raise UnsupportedError("a matrix has no contiguous side that a kernel can use")


def _batch_stride(axes: list[Axis], sizes: list[int]) -> int:
    padded = [(1, 0)] * (len(sizes) - len(axes)) + axes
    pairs = zip(sizes, padded, strict=True)
    merged = _merged([(size, stride if own == size else 0) for size, (own, stride) in pairs])
    if merged is None:
        raise UnsupportedError("the batch dimensions have no common stride")
    return merged[1]
