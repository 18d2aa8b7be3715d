"""One grouped product and where it lies in memory."""

from typing import NamedTuple

from gemmpick.kernels.backends.launch import Matrix, Pointer

SCALE_BLOCK = 128


class BlockScales(NamedTuple):
    """Float32 scales: of each 1x128 block of A, and of each 128x128 block of B."""

    a: Pointer
    a_strides: tuple[int, ...]  # from row to row, which `grouped_gemm` takes to be 1, and along K
    b: Pointer
    b_strides: tuple[int, ...]  # from group to group, along N and along K


class GroupedProduct(NamedTuple):
    rows: int
    n: int  # columns of C
    k: int
    groups: int
    a: Matrix
    b: Matrix  # its batch entries are the groups
    c: Matrix
    b_along_k: bool = True
    # If there is one, B has 2n columns, and C is activation(the first n) * (the last n).
    activation: str = ""
    scales: BlockScales | None = None
