"""What the operations of vLLM's two kinds of fp8 layer share."""

import math
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

import numpy as np

from gemmpick.core.dtypes import FP8, HALF_DTYPES
from gemmpick.core.errors import InputError
from gemmpick.core.features import Features
from gemmpick.core.formulas import Formula
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.key import Key
from gemmpick.core.operation import BuiltInOperation, Work
from gemmpick.core.problem import Problem
from gemmpick.core.steps import KEY
from gemmpick.kernels.block_scaled.features import block_features
from gemmpick.kernels.block_scaled.operation import OPERATION as BLOCK_SCALED
from gemmpick.kernels.block_scaled.problem import BLOCK, as_dense
from gemmpick.kernels.common.rounding import round_up
from gemmpick.kernels.dense.features import usual_flops
from gemmpick.kernels.vllm.problems import linear_key

_HIDDEN = 1024, 1536, 2048, 2048, 2560, 3072, 3584, 4096, 4096, 5120, 5120, 6144, 7168, 8192
_MOST_WORK = 3e11  # m * n * k. Larger products run as these do, and would take most of the time.


class VllmLinear(BuiltInOperation):
    """Beside the sizes and `out_dtype`, its key has one category."""

    dtypes = (FP8,)
    rows = "m"
    vendor_name = "vLLM"
    groupings = BLOCK_SCALED.groupings
    category: str
    words: tuple[str, ...]  # of the category, the default first
    slower_word: str  # the model gives problems with this word their own rates
    calls_of_a_weight: int  # in a sample

    def problem(self, **named: Any) -> Key:
        choices = {"operation": (self.name,), "out_dtype": HALF_DTYPES, self.category: self.words}
        if unknown := named.keys() - {"m", "n", "k", *choices}:
            known = f"m, n, k, out_dtype and {self.category}"
            raise InputError(f"{self.name} has the keys {known}, and no {min(unknown)}")
        if missing := {"m", "n", "k"} - named.keys():
            raise InputError(f"{self.name} needs {', '.join(sorted(missing))}")
        words = {}
        for name, known_words in choices.items():
            words[name] = str(named.get(name, known_words[0])).removeprefix("torch.")
            if words[name] not in known_words:
                raise InputError(f"{name} must be {' or '.join(known_words)}, not {words[name]!r}")
        m, n, k = Problem.checked(named["m"], named["n"], named["k"])[:3]
        return linear_key(m=m, n=n, k=k, **words)

    def refusal(self, problem: Key) -> str | None:
        m, n, k = as_dense(problem)[:3]
        if not (m and n and k):
            return "an empty product runs no kernel"
        return "the kernels need N and K to be multiples of 16" if n % 16 or k % 16 else None

    def shape(self, problem: Key, split_by: str = "mnk") -> object:
        """The weight, so that it is held out or excluded at every count of rows."""
        return as_dense(problem)[1:3]

    def features(
        self,
        problems: Sequence[Key],
        best_us: np.ndarray,
        instances: Sequence[Instance],
        gpu: Gpu,
        margin: float,
    ) -> Features:
        usual, flag = usual_flops(map(as_dense, problems)), (self.category, self.slower_word)
        return block_features(instances, gpu, margin, usual, Formula(KEY, *flag))

    def drawn(self, rng: Random, dtypes: Sequence[str], layouts: Sequence[str]) -> Iterator[Key]:
        if set(dtypes) - {FP8} or (layouts and "rc" not in layouts):
            raise InputError(f"{self.name} takes only {FP8} in the layout rc")
        while True:
            n, k = _weight(rng)
            for _ in range(self.calls_of_a_weight):
                if (m := _tokens(rng)) * n * k <= _MOST_WORK:
                    yield self.problem(m=m, n=n, k=k, **self.drawn_words(rng, n, k))

    def drawn_words(self, rng: Random, n: int, k: int) -> dict[str, str]:
        raise NotImplementedError

    def work(self, problem: Key) -> Work:
        dense = as_dense(problem)
        return Work(dense.flops, dense.bytes_moved, FP8)


def _weight(rng: Random) -> tuple[int, int]:
    """N and K of a decoder's fused layer, whole or one card's share."""
    hidden, shards = rng.choice(_HIDDEN), rng.choice((1, 1, 1, 2, 4, 8))
    is_output = rng.random() < 0.5
    if rng.random() < 0.5:  # attention, whose queries, keys and values are one matrix
        ratio = rng.uniform(0.8, 2.2) * (1 if is_output else 1.3)
    else:  # an MLP, whose gate and up are one matrix
        ratio = rng.uniform(2.4, 5.4) * (1 if is_output else 2)
    other = round_up(round(hidden * ratio / shards), rng.choice((BLOCK, 256, 512, 1024)))
    return (hidden, other) if is_output else (other, hidden)


def _tokens(rng: Random) -> int:
    """Up to 512, vLLM pads to the size of one of its CUDA graphs."""
    least, most = (1, 512) if rng.random() < 0.78 else (512, 16384)
    tokens = math.exp(rng.uniform(math.log(least), math.log(most)))
    if tokens < 6 or rng.random() < 0.4:
        return 2 ** round(math.log2(tokens))
    return round_up(round(tokens), 8 if tokens <= 512 else 1)
