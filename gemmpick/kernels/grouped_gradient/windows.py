"""TMA loads that give zeros from any row on, as TMA otherwise does only past a matrix's end."""

import triton.experimental.gluon.language as gl
from triton.experimental import gluon

from gemmpick.kernels.backends.launch import Descriptor, Matrix
from gemmpick.kernels.common.stages import tma_load

_FAR = gl.constexpr(2**29)
_ALL_ELEMENTS = 2**63  # of 16 bits, in the space of addresses


def windows(matrix: Matrix, height: int, width: int) -> Descriptor:
    """The last two axes go through a window of `height` rows, and the second says where it ends.

    A window may start before the matrix, but a base should be mapped memory, and a stride must be
    positive. So the first axis goes back by overflowing.
    """
    apart, far = matrix.row_stride, _FAR.value
    shape = far + 1, far - height + matrix.rows + 1, height, matrix.length
    strides = _ALL_ELEMENTS // far - apart, apart, apart, 1
    return Descriptor(matrix.pointer, shape, strides, (1, 1, height, width))


@gluon.jit
def load_window(
    matrix: gl.base_value, top: gl.tensor, end: gl.tensor, column: gl.tensor,
    arrival: gl.base_value, part: gl.base_value,
) -> None:  # fmt: skip
    """Fills `part` with the rows from `top`, and with zeros from `end` on."""
    missing = gl.minimum(gl.maximum(top + part.shape[0] - end, 0), part.shape[0])
    at = [_FAR, _FAR + top - missing, missing, column]
    tma_load(matrix, at, arrival, part.reshape(matrix.block_shape))
