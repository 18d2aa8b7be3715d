"""Sampling problems like the linear layers of fp8 language models, whole or sharded."""

import random
from collections.abc import Collection, Iterator
from typing import Any

from gemmpick.core.key import Key
from gemmpick.kernels.block_scaled.problem import BLOCK, TORCH_MULTIPLE, key_of
from gemmpick.kernels.common import shape_sources as sources
from gemmpick.kernels.common.rounding import round_up

_USUAL_WORK, _MOST_WORK = 1e11, 2e12  # m * n * k
_LARGE_SHARE = 0.04  # of the sample that may pass the usual work, since those take most of the time
_MOST_ELEMENTS = 6e8  # of any matrix


def keys(seed: int, excluded: Collection[Any]) -> Iterator[Key]:
    """Yields keys without end. No two have the same (m, n, k)."""
    rng, seen = random.Random(seed), set(excluded)
    made = large = 0
    while True:
        shape = m, n, k = _rows(rng), *_weight(rng)
        out_dtype = "float16" if rng.random() < 0.15 else "bfloat16"
        limit = _MOST_WORK if large < _LARGE_SHARE * made else _USUAL_WORK
        if m * n * k <= limit and max(m * n, m * k, n * k) <= _MOST_ELEMENTS and shape not in seen:
            seen.add(shape)
            made += 1
            large += m * n * k > _USUAL_WORK
            yield key_of(m, n, k, out_dtype)


def _rows(rng: random.Random) -> int:
    """Mostly decoding, where the choice matters most. Half are padded, as for a CUDA graph."""
    [(least, most)] = rng.choices(((0, 6), (6, 9), (9, 14)), (55, 25, 20))
    power = rng.uniform(least, most)
    if rng.random() < 0.5:
        return 2 ** round(power)
    return round_up(round(2**power), rng.choice((1, TORCH_MULTIPLE, 8)))


def _weight(rng: random.Random) -> tuple[int, int]:
    """N and K. A few end in a partial block."""
    _, n, k, _ = sources.transformer(rng, "rc")
    if rng.random() < 0.3:  # tensor parallelism divides one side
        shards = rng.choice((2, 4, 8))
        n, k = (n // shards, k) if rng.random() < 0.5 else (n, k // shards)
    [n_step], [k_step] = (rng.choices((BLOCK, 64, 16), (share, 4, 1)) for share in (45, 95))
    return round_up(max(n, BLOCK), n_step), round_up(max(k, BLOCK), k_step)
