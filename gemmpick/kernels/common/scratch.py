"""The memory that the launches of one plan pass on to each other."""

from gemmpick.core.dtypes import FULL_ALIGNMENT, ITEM_BYTES
from gemmpick.kernels.backends.launch import Matrix, Pointer
from gemmpick.kernels.common.rounding import round_up

_ALIGNMENT = 256


class Scratch:
    def __init__(self, slot: int) -> None:
        self._slot, self.bytes = slot, 0

    def take(self, dtype: str, count: int) -> Pointer:
        pointer = Pointer(self._slot, dtype, FULL_ALIGNMENT, self.bytes)
        self.bytes += round_up(count * ITEM_BYTES.get(dtype, 4), _ALIGNMENT)
        return pointer

    def matrix(self, dtype: str, rows: int, length: int) -> Matrix:
        return Matrix(self.take(dtype, rows * length), rows, length, length, 0)
