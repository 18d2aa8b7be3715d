"""The values of a key of the experts, by name."""

from typing import NamedTuple

from gemmpick.core.dtypes import FP8, FP8_BY_CHANNEL
from gemmpick.core.key import Key
from gemmpick.kernels.block_scaled.problem import BLOCK

GATE_UP, DOWN = GEMMS = "gate_up", "down"


class ExpertsGemm(NamedTuple):
    tokens: int
    top_k: int
    experts: int
    hidden: int
    intermediate: int
    gemm: str
    dtype: str  # of the experts' matrices
    out_dtype: str  # of the tokens too
    skew: float

    @classmethod
    def of(cls, key: Key) -> "ExpertsGemm":
        return cls._make(map(key.as_dict().__getitem__, cls._fields))

    @property
    def pairs(self) -> int:
        return self.tokens * self.top_k

    @property
    def n(self) -> int:
        """Columns of the output."""
        return self.intermediate if self.gemm == GATE_UP else self.hidden

    @property
    def k(self) -> int:
        return self.hidden if self.gemm == GATE_UP else self.intermediate

    @property
    def input_rows(self) -> int:
        return self.tokens if self.gemm == GATE_UP else self.pairs

    @property
    def output_rows(self) -> int:
        return self.pairs if self.gemm == GATE_UP else self.tokens

    @property
    def matrix_rows(self) -> int:
        return 2 * self.intermediate if self.gemm == GATE_UP else self.hidden

    @property
    def is_by_channel(self) -> bool:
        return self.dtype == FP8_BY_CHANNEL

    @property
    def element(self) -> str:
        """torch's name for the type of the matrices' elements."""
        return FP8 if self.is_by_channel else self.dtype

    @property
    def is_scaled(self) -> bool:
        return self.element == FP8

    @property
    def scale_shape(self) -> tuple[int, int]:
        """Of one expert's matrix."""
        if self.is_by_channel:
            return self.matrix_rows, 1
        return self.matrix_rows // BLOCK, self.k // BLOCK
