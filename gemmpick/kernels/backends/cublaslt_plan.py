"""A plan of one cuBLASLt kernel. Only running it needs nvmath-python."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, lru_cache, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

import torch

from gemmpick.core.errors import UnavailableError
from gemmpick.core.gpu import Gpu
from gemmpick.core.problem import Problem
from gemmpick.kernels.backends.binary import Binary
from gemmpick.kernels.backends.launch import Matrix
from gemmpick.kernels.backends.plan import INTERPRETED, Prepared, Runner

if TYPE_CHECKING:
    from gemmpick.kernels.backends.cublaslt import Algorithm, Matmul

# In elements. The library's own check accepts rows that lie 2**30 apart, and the kernel then strays
# outside its memory. These limits keep strides and offsets within 32 bits.
_ROW_STRIDE_LIMIT, _BATCH_STRIDE_LIMIT, _SPAN_LIMIT = 2**24, 2**30, 2**31


class CublasLtPlan(NamedTuple):
    """The library takes a bias and scales to start on 16 bytes."""

    problem: Problem
    matrices: tuple[Matrix, ...]  # A, B and C
    algorithm_id: int
    attributes: Mapping[str, int | str]  # as `Algorithm.configuration` names them

    def binaries(self, gpu: Gpu) -> list[Binary]:
        return []

    def essentials(self, gpu: Gpu) -> object:
        return self.matrices, self.algorithm_id, self.attributes

    def prepared(self, gpu: Gpu, device: int) -> Prepared:
        matmul = _described(self.problem, self.matrices)
        return matmul.prepared(self._algorithm(matmul), device)

    def runner(self, gpu: Gpu) -> Runner:
        matmul = _described_lately(self.problem, self.matrices)
        return partial(matmul.run, self._algorithm(matmul))

    def _algorithm(self, matmul: Matmul) -> Algorithm:
        from gemmpick.kernels.backends import cublaslt

        if any(_is_too_spread(each, self.problem.batch) for each in self.matrices):
            raise UnavailableError("cuBLASLt's kernels cannot address rows that lie so far apart")
        if (algorithm := matmul.configured(self.algorithm_id, **self.attributes)) is None:
            version = cublaslt.lt.get_version()
            raise UnavailableError(f"cuBLASLt {version} has no such kernel for {self.problem}")
        return algorithm


def _is_too_spread(matrix: Matrix, batch: int) -> bool:
    batch_stride = matrix.batch_stride if batch > 1 else 0
    span = (batch - 1) * batch_stride + (matrix.rows - 1) * matrix.row_stride + matrix.length
    return (
        matrix.row_stride >= _ROW_STRIDE_LIMIT
        or batch_stride >= _BATCH_STRIDE_LIMIT
        or span >= _SPAN_LIMIT
    )


def first_choice(
    problem: Problem, matrices: tuple[Matrix, ...], workspace_bytes: int
) -> dict[str, int | str] | None:
    """The configuration that the library's heuristic puts first, on the current device."""
    if not (is_available() and torch.cuda.is_available()):
        return None
    from gemmpick.kernels.backends import cublaslt

    try:
        found = _described(problem, matrices).suggestions(1, workspace_bytes)
    except cublaslt.lt.cuBLASLtError:  # torch runs some calls that the library calls invalid
        return None
    return found[0].configuration() if found else None


def _described(problem: Problem, matrices: tuple[Matrix, ...]) -> Matmul:
    if not is_available():
        raise UnavailableError("cuBLASLt's instances need nvmath-python and a card")
    from gemmpick.kernels.backends import cublaslt

    return cublaslt.Matmul(problem, *matrices)


# A sweep's hundreds of runners share descriptors. The hook's are written to by C, and cannot.
_described_lately = lru_cache(4)(_described)


@cache
def is_available() -> bool:
    return find_spec("nvmath") is not None and not INTERPRETED
