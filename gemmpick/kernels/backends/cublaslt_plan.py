"""A plan of one cuBLASLt kernel. Only running it needs nvmath-python."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from gemmpick.core.errors import UnavailableError
from gemmpick.core.gpu import Gpu
from gemmpick.core.problem import Problem
from gemmpick.kernels.backends.binary import Binary
from gemmpick.kernels.backends.launch import Matrix
from gemmpick.kernels.backends.plan import INTERPRETED, Prepared, Runner

if TYPE_CHECKING:
    from gemmpick.kernels.backends.cublaslt import Algorithm, Matmul


class CublasLtPlan(NamedTuple):
    """The library takes a bias to start on 16 bytes."""

    problem: Problem
    matrices: tuple[Matrix, ...]  # A, B and C
    algorithm_id: int
    attributes: Mapping[str, int | str]  # as `Algorithm.configuration` names them

    def binaries(self, gpu: Gpu) -> list[Binary]:
        return []

    def essentials(self, gpu: Gpu) -> object:
        return self.matrices, self.algorithm_id, self.attributes

    def prepared(self, gpu: Gpu, device: int) -> Prepared:
        matmul, algorithm = self._configured()
        return matmul.prepared(algorithm, device)

    def runner(self, gpu: Gpu) -> Runner:
        matmul, algorithm = self._configured()
        return partial(matmul.run, algorithm)

    def _configured(self) -> tuple[Matmul, Algorithm]:
        if not is_available():
            raise UnavailableError("cuBLASLt's instances need nvmath-python and a card")
        from gemmpick.kernels.backends import cublaslt

        matmul = cublaslt.Matmul(self.problem, *self.matrices)
        if (algorithm := matmul.configured(self.algorithm_id, **self.attributes)) is None:
            version = cublaslt.lt.get_version()
            raise UnavailableError(f"cuBLASLt {version} has no such kernel for {self.problem}")
        return matmul, algorithm


@cache
def is_available() -> bool:
    return find_spec("nvmath") is not None and not INTERPRETED
