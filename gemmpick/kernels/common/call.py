"""A dense problem together with where its matrices lie in memory."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from gemmpick.core.dtypes import FULL_ALIGNMENT, ITEM_BYTES
from gemmpick.core.problem import Problem
from gemmpick.core.quantities import Quantities, quantities
from gemmpick.kernels.backends.launch import Matrix, Pointer
from gemmpick.kernels.common.rounding import round_up


class Slot(IntEnum):
    """The tensors of one call, in the order in which a runner takes them."""

    A = 0
    B = 1
    C = 2
    BIAS = 3
    SCALE_A = 4
    SCALE_B = 5
    SCRATCH = 6


# Elements from row to row and from batch entry to batch entry, for each of A, B and C.
Strides = tuple[tuple[int, int], ...]


class Call(NamedTuple):
    """A problem together with where its matrices lie."""

    problem: Problem
    a: Matrix
    b: Matrix
    c: Matrix

    @classmethod
    def of(cls, problem: Problem, strides: Strides | None = None) -> Call:
        """With no strides, the tightest ones that have the problem's alignment."""
        (m, n, k, _), (layout, dtype) = problem.sizes, problem.kind
        numbers = quantities(problem)
        sides = zip(
            (Slot.A, Slot.B, Slot.C),
            (dtype, dtype, problem.out_dtype),
            (m if layout[0] == "r" else k, k if layout[1] == "r" else n, m),
            problem.row_lengths,
            (numbers.start_a, numbers.start_b, numbers.start_c),
            _alignment_classes(numbers),
            strict=True,
        )
        matrices = []
        for slot, element, rows, length, start, vector in sides:
            if strides is None:
                row_stride = _tightest_stride(length, ITEM_BYTES[element], start)
                steps = row_stride, rows * row_stride
            else:
                steps = strides[slot]
            pointer = Pointer(slot, element, vector)
            matrices.append(Matrix(pointer, rows, length, *steps))
        return cls(problem, *matrices)


def _alignment_classes(numbers: Quantities) -> tuple[int, int, int]:
    """Each class has its own binaries, so only those that pay are told apart."""
    inputs = numbers.vector_a, numbers.vector_b
    a, b = (each if each == FULL_ALIGNMENT else min(inputs) for each in inputs)
    return (
        a,
        b,
        numbers.vector_c if numbers.vector_c == FULL_ALIGNMENT else min(numbers.vector_c, 4),
    )


def _tightest_stride(length: int, item_bytes: int, start_bytes: int) -> int:
    step = max(1, start_bytes // item_bytes)
    stride = round_up(length, step)
    too_aligned = start_bytes < FULL_ALIGNMENT and stride % (2 * step) == 0
    return stride + step if too_aligned else stride
