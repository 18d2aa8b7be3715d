"""vLLM's block-scaled fp8 layers, as an operation."""

from random import Random

from gemmpick.core.dtypes import HALF_DTYPES
from gemmpick.kernels.vllm.linears import VllmLinear
from gemmpick.kernels.vllm.problems import BASELINES, BLOCK_SCALED, CUTLASS, usual_baseline


class VllmBlockScaledGemm(VllmLinear):
    name = BLOCK_SCALED
    category, words, slower_word = "baseline", BASELINES, CUTLASS
    calls_of_a_weight = 9  # DeepGEMM compiles its kernels again for each weight

    def drawn_words(self, rng: Random, n: int, k: int) -> dict[str, str]:
        if rng.random() < 0.25:
            return {"baseline": CUTLASS, "out_dtype": rng.choice(HALF_DTYPES)}
        return {"baseline": usual_baseline(n, k, "bfloat16"), "out_dtype": "bfloat16"}


OPERATION = VllmBlockScaledGemm()
