"""vLLM's fp8 layers without block scales, as an operation."""

from random import Random

from gemmpick.core.dtypes import HALF_DTYPES
from gemmpick.core.key import Key
from gemmpick.core.operation import Work
from gemmpick.kernels.vllm.linears import VllmLinear
from gemmpick.kernels.vllm.problems import MIXED, SCALED, SCALES


class VllmScaledGemm(VllmLinear):
    name = SCALED
    category, words, slower_word = "scale", SCALES, MIXED
    calls_of_a_weight = 4

    def drawn_words(self, rng: Random, n: int, k: int) -> dict[str, str]:
        [scale], [out_dtype] = rng.choices(SCALES, (2, 1, 1)), rng.choices(HALF_DTYPES, (3, 1))
        return {"scale": scale, "out_dtype": out_dtype}

    def work(self, problem: Key) -> Work:
        return super().work(problem)._replace(fast_accum=True)


OPERATION = VllmScaledGemm()
