"""The values of a key of the experts in training, by name."""

from typing import NamedTuple

from gemmpick.core.key import Key
from gemmpick.kernels.experts.problem import DOWN, GATE_UP

DOWN_INPUT, GATE_UP_INPUT = OF_INPUTS = "down_input", "gate_up_input"
DOWN_WEIGHT, GATE_UP_WEIGHT = OF_WEIGHTS = "down_weight", "gate_up_weight"
OF_DOWN = DOWN, DOWN_INPUT, DOWN_WEIGHT
GEMMS = GATE_UP, DOWN, *OF_INPUTS, *OF_WEIGHTS

Shape = tuple[int, ...]


class TrainingGemm(NamedTuple):
    tokens: int
    top_k: int
    experts: int
    hidden: int
    intermediate: int
    gemm: str
    dtype: str
    skew: float

    @classmethod
    def of(cls, key: Key) -> "TrainingGemm":
        return cls._make(map(key.as_dict().__getitem__, cls._fields))

    @property
    def pairs(self) -> int:
        return self.tokens * self.top_k

    @property
    def matrices(self) -> Shape:
        """Those that it multiplies by, or gives the gradient of."""
        if self.gemm in OF_DOWN:
            return self.experts, self.hidden, self.intermediate
        return self.experts, 2 * self.intermediate, self.hidden

    @property
    def shapes(self) -> tuple[Shape, Shape, Shape]:
        """Of A, B and C."""
        tokens, matrices = (self.tokens, self.hidden), self.matrices
        inner, sums = (self.pairs, self.intermediate), (self.pairs, 2 * self.intermediate)
        return {
            GATE_UP: (tokens, matrices, inner),
            DOWN: (inner, matrices, tokens),
            DOWN_INPUT: (tokens, matrices, sums),
            GATE_UP_INPUT: (sums, matrices, tokens),
            DOWN_WEIGHT: (tokens, inner, matrices),
            GATE_UP_WEIGHT: (sums, tokens, matrices),
        }[self.gemm]
