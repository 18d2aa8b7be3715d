"""Sampling mixture-of-experts layers like those of real models, and calls of them."""

import math
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gemmpick.core.dtypes import FP8
from gemmpick.core.errors import InputError
from gemmpick.kernels.grouped.product import SCALE_BLOCK

# Larger ones run as these do, and would take most of the time.
_MOST_WEIGHTS, _MOST_FLOPS = 1.5e9, 2e12
_CALLS_OF_A_LAYER = 4
_DTYPE_WEIGHTS = {"bfloat16": 3, FP8: 2}  # any other has 1


class Layer(NamedTuple):
    experts: int
    top_k: int
    hidden: int
    intermediate: int


class Draw(NamedTuple):
    layer: Layer
    tokens: int
    dtype: str
    skew: float  # the i-th most popular expert's chance is in proportion to i ** -skew


def draws(
    rng: random.Random, dtypes: Sequence[str], known: Sequence[str], trains: bool = False
) -> Iterator[Draw]:
    if unknown := set(dtypes) - set(known):
        raise InputError(f"there are no such kernels for {min(unknown)}: use {', '.join(known)}")
    while True:
        [dtype] = rng.choices(dtypes, [_DTYPE_WEIGHTS.get(each, 1) for each in dtypes])
        layer = _layer(rng, SCALE_BLOCK if dtype == FP8 else rng.choice((32, 128, 128)))
        weights = 3 * layer.hidden * layer.intermediate
        if layer.experts * weights <= _MOST_WEIGHTS:
            for _ in range(_CALLS_OF_A_LAYER):
                tokens, skew = _tokens(rng, trains), rng.choice((0, 0, 0, 0.5, 1))
                if 2 * tokens * layer.top_k * weights <= _MOST_FLOPS:
                    yield Draw(layer, tokens, dtype, skew)


def _layer(rng: random.Random, multiple: int) -> Layer:
    """Many narrow experts or a few wide ones, whole or one card's share."""
    experts = rng.choice((8, 8, 16, 16, 32, 40, 60, 64, 64, 96, 128, 128, 160, 256, 256, 384, 512))
    top_k = rng.choice((1, 2, 2, 4) if experts <= 16 else (1, 2, 4, 4, 6, 6, 8, 8, 8, 8, 10, 12))
    hidden = rng.choice((1024, 1536, 2048, 2048, 2560, 2880, 3072, 4096, 4096, 5120, 6144, 7168))
    whole = hidden * rng.uniform(1.5, 4) / top_k
    share = whole / rng.choice((1, 1, 2, 2, 4, 8))
    step = 256 if share > 2048 else multiple
    hidden += -hidden % multiple
    return Layer(experts, top_k, hidden, max(128, round(share / step) * step))


def _tokens(rng: random.Random, trains: bool) -> int:
    if not trains and rng.random() < 0.1:
        return 1
    least, most = (128, 32768) if trains else (1, 16384)
    tokens = math.exp(rng.uniform(math.log(least), math.log(most)))
    return 2 ** round(math.log2(tokens)) if rng.random() < 0.5 else round(tokens)
