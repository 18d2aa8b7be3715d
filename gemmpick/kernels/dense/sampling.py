"""Sampling problems: most like those of real models, the rest spread over the whole range."""

import random
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from gemmpick.core.dtypes import FP8, FULL_ALIGNMENT
from gemmpick.core.problem import LAYOUTS, PANEL, Problem, Variant
from gemmpick.kernels.common import shape_sources as sources
from gemmpick.kernels.common.shape_sources import MAX_SIDE

GIANT = 3e11  # batch * m * n * k, above which a problem is rationed and timed on a shortlist
_MOST_WORK = 4e12
_GIANT_SHARE = 0.02  # of the sample, at most: these would otherwise take nearly all the time
_MOST_BYTES = 3e9
_LAYOUT_WEIGHTS = {"rc": 52, "rr": 21, "cr": 18, "cc": 9}
_SOURCE_WEIGHTS = {
    sources.transformer: 34,
    sources.narrow_layer: 13,
    sources.attention: 9,
    sources.many_heads: 8,
    sources.many_small: 4,
    sources.convolution: 5,
    sources.long_layer: 2,
    sources.spread: 28,
}
_FP8_SOURCE_WEIGHTS = {sources.transformer: 80, sources.spread: 20}  # mostly language models


def sample(
    count: int,
    seed: int,
    dtypes: Sequence[str],
    layouts: Sequence[str] = LAYOUTS,
    excluded: Collection[tuple[int, int, int]] = (),
    max_side: int = MAX_SIDE,
) -> list[Problem]:
    """Problems of distinct (m, n, k). A larger count extends a smaller one of the same seed."""
    problems = _problems(random.Random(seed), dtypes, layouts, set(excluded), max_side)
    return list(islice(problems, count))


def _problems(
    rng: random.Random,
    dtypes: Sequence[str],
    layouts: Sequence[str],
    seen: set[tuple[int, ...]],
    max_side: int,
) -> Iterator[Problem]:
    made = giants = 0
    while True:
        dtype = rng.choice(dtypes)
        [layout] = rng.choices(layouts, [_LAYOUT_WEIGHTS[each] for each in layouts])
        layout = "rc" if dtype == FP8 else layout
        weights = _FP8_SOURCE_WEIGHTS if dtype == FP8 else _SOURCE_WEIGHTS
        [source] = rng.choices(list(weights), list(weights.values()))
        m, n, k, batch = source(rng, layout)
        bias = batch == 1 and rng.random() < (0.3 if layout == "rc" else 0.08)
        problem = Problem(m, n, k, batch, layout, dtype, bias)
        if dtype == FP8:
            problem = _scaled(rng, problem)
            m, n, k, batch = problem.sizes
        elif dtype == "float32" and rng.random() < 0.5:
            problem = problem._replace(variant=Variant(tf32=True))
        elif rng.random() < 0.08:  # rows padded to 16 bytes, as in a slice of a larger tensor
            problem = problem.aligned((FULL_ALIGNMENT,) * 3)
        work = batch * m * n * k
        limit = _MOST_WORK if giants < _GIANT_SHARE * made else GIANT
        fits = work <= limit and max(m, n, k) <= max_side and problem.bytes_moved <= _MOST_BYTES
        if fits and (m, n, k) not in seen:
            seen.add((m, n, k))
            made += 1
            giants += work > GIANT
            yield problem


def _scaled(rng: random.Random, problem: Problem) -> Problem:
    """The nearest problem that torch's scaled product takes."""
    scale, out_dtype = rng.choices(
        (("row", "bfloat16"), ("tensor", "bfloat16"), ("tensor", "float16")), (14, 4, 2)
    )[0]
    preshuffled = problem.k >= PANEL and rng.random() < 0.3
    n, k = problem.n + -problem.n % 16, problem.k + -problem.k % (PANEL if preshuffled else 16)
    variant = Variant(scale, out_dtype, rng.random() < 0.2, preshuffled=preshuffled)
    return problem._replace(n=n, k=k, batch=1, variant=variant)
