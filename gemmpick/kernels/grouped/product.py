"""One grouped product and where it lies in memory."""

from typing import NamedTuple

from gemmpick.core.activations import CLAMPED_SWIGLU as CLAMPED_SWIGLU
from gemmpick.kernels.backends.launch import Matrix, Pointer

SCALE_BLOCK = 128


class Gate(NamedTuple):
    """How two columns of a product, the gate and the other, become one."""

    activation: str = "silu"
    interleaved: bool = False  # whether their rows of B alternate. Otherwise the gate's are first.
    alpha: float = 1.702  # only the clamped SwiGLU has these two
    limit: float = 7.0


class BlockScales(NamedTuple):
    """Float32 scales: of each 1x128 block of A and 128x128 block of B, or of each whole row."""

    a: Pointer
    a_strides: tuple[int, ...]  # from row to row, which `grouped_gemm` takes to be 1, and along K
    b: Pointer
    b_strides: tuple[int, ...]  # from group to group, along N and along K
    by_channel: bool = False  # whether a block is a whole row


class GroupedProduct(NamedTuple):
    rows: int
    n: int  # columns of C
    k: int
    groups: int
    a: Matrix
    b: Matrix  # its batch entries are the groups
    c: Matrix
    b_along_k: bool = True
    gate: Gate = Gate("")  # with an activation, B has 2n columns
    scales: BlockScales | None = None
    bias: Pointer | None = None  # contiguous, with a value for each column of each group's B

    @property
    def activation(self) -> str:
        return self.gate.activation
