"""A kernel's launch and its arguments, as data that can be compiled with no tensor and no GPU."""

from __future__ import annotations

from typing import Any, NamedTuple

from gemmpick.core.dtypes import ITEM_BYTES

_NEAR_ROWS = 2**31 // 512  # a tile has at most 512 rows


class Pointer(NamedTuple):
    slot: int  # position among the operands; the scratch comes after the last
    dtype: str
    alignment: int = 1  # bytes that the compiler may count on
    offset: int = 0  # bytes


class Size(NamedTuple):
    """A 32-bit argument, with a divisor that the compiler may count on."""

    value: int
    multiple: int = 1


class Stride(NamedTuple):
    """A 64-bit argument, with a divisor that the compiler may count on."""

    value: int
    multiple: int = 1


class Descriptor(NamedTuple):
    """A TMA descriptor."""

    pointer: Pointer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block: tuple[int, ...]


class Matrix(NamedTuple):
    """A batch of matrices as it lies in memory: `rows` runs of `length` adjacent elements."""

    pointer: Pointer  # every row starts and ends on its alignment
    rows: int
    length: int
    row_stride: int
    batch_stride: int

    @property
    def vector(self) -> int:
        """Elements that one access may take."""
        return max(1, self.pointer.alignment // ITEM_BYTES[self.pointer.dtype])

    def arguments(self, name: str) -> dict[str, Any]:
        # Offsets inside a tile take the width of this stride, and 32 bits need half the work.
        row = Size if self.row_stride < _NEAR_ROWS else Stride
        return {
            name: self.pointer,
            f"{name}_row": row(self.row_stride, self.vector),
            f"{name}_batch": Stride(self.batch_stride, self.vector),
        }

    def descriptor(self, batch: int, block: tuple[int, int]) -> Descriptor:
        # TMA has no stride of zero, so a matrix that the batch shares is a batch of one.
        entries = batch if self.batch_stride else 1
        strides = (self.batch_stride or self.row_stride, self.row_stride, 1)
        return Descriptor(self.pointer, (entries, self.rows, self.length), strides, (1, *block))


class Launch(NamedTuple):
    kernel: Any
    grid: tuple[int, int]
    arguments: dict[str, Any]  # what is none of the types above is a compile-time constant
    warps: int
    stages: int = 1

    @property
    def values(self) -> list[Any]:
        """The arguments that the kernel takes, in its order."""
        return [self.arguments[name] for name in self.kernel.arg_names]
