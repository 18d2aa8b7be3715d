"""Sampling problems: half like those of real models, half spread over the whole range."""

import math
import random
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from gemmpick.problem import FULL_ALIGNMENT, LAYOUTS, Problem, Variant

MAX_SIDE = 131072
GIANT = 3e11  # batch * m * n * k, above which a problem is rationed and timed on a shortlist
_MOST_WORK = 4e12
_GIANT_SHARE = 0.02  # of the sample, at most: these would otherwise take nearly all the time
MOST_BYTES = 3e9
_FP8 = "float8_e4m3fn"
_LAYOUT_WEIGHTS = {"rc": 52, "rr": 21, "cr": 18, "cc": 9}

Shape = tuple[int, int, int, int]  # m, n, k, batch


def sample(
    count: int,
    seed: int,
    dtypes: Sequence[str],
    layouts: Sequence[str] = LAYOUTS,
    excluded: Collection[tuple[int, int, int]] = (),
) -> list[Problem]:
    """Problems of distinct (m, n, k). A larger count extends a smaller one of the same seed."""
    return list(islice(_problems(random.Random(seed), dtypes, layouts, set(excluded)), count))


def _problems(
    rng: random.Random, dtypes: Sequence[str], layouts: Sequence[str], seen: set[tuple[int, ...]]
) -> Iterator[Problem]:
    made = giants = 0
    while True:
        dtype = rng.choice(dtypes)
        [layout] = rng.choices(layouts, [_LAYOUT_WEIGHTS[each] for each in layouts])
        layout = "rc" if dtype == _FP8 else layout
        # fp8 is nearly always a language model's linear layer.
        sources = {_transformer: 36, _narrow_layer: 14, _attention: 11, _spread: 39}
        sources = {_transformer: 75, _spread: 25} if dtype == _FP8 else sources
        [source] = rng.choices(list(sources), list(sources.values()))
        m, n, k, batch = source(rng, layout)
        bias = batch == 1 and rng.random() < (0.3 if layout == "rc" else 0.08)
        problem = Problem(m, n, k, batch, layout, dtype, bias)
        if dtype == _FP8:
            problem = _scaled(rng, problem)
            m, n, k, batch = problem[:4]
        elif dtype == "float32" and rng.random() < 0.5:
            problem = problem._replace(variant=Variant(tf32=True))
        elif rng.random() < 0.08:  # rows padded to 16 bytes, as in a slice of a larger tensor
            problem = problem.aligned((FULL_ALIGNMENT,) * 3)
        work = batch * m * n * k
        limit = _MOST_WORK if giants < _GIANT_SHARE * made else GIANT
        fits = work <= limit and max(m, n, k) <= MAX_SIDE and problem.bytes_moved <= MOST_BYTES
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
    n, k = (math.ceil(side / 16) * 16 for side in (problem.n, problem.k))
    variant = Variant(scale, out_dtype, fast_accum=rng.random() < 0.2)
    return problem._replace(n=n, k=k, batch=1, variant=variant)


def between(rng: random.Random, least: float, most: float, multiple: int = 1) -> int:
    """Log-uniform."""
    size = math.exp(rng.uniform(math.log(least), math.log(most)))
    return max(1, round(size / multiple)) * multiple


def round_number(rng: random.Random, least: int, most: int) -> int:
    """A power of two, or a small odd multiple of one, as people choose sizes."""
    factor = rng.choice((1, 1, 1, 1, 3, 3, 5, 7, 9))
    power = round(math.log2(between(rng, least, most) / factor))
    return factor << max(0, power)


def as_pass(layout: str, rows: int, outputs: int, inputs: int) -> Shape:
    """A layer's forward product, or the gradient that has this layout."""
    if layout == "rr":
        return rows, inputs, outputs, 1
    if layout == "cr":
        return outputs, inputs, rows, 1
    return rows, outputs, inputs, 1


def _transformer(rng: random.Random, layout: str) -> Shape:
    decoding = layout == "rc" and rng.random() < 0.55
    hidden = round_number(rng, 1024 if decoding else 128, 12288)
    if decoding:
        tokens = rng.choice((round_number(rng, 1, 256), between(rng, 1, 400)))
        tokens = 1 if rng.random() < 0.08 else tokens
    elif rng.random() < 0.7:
        tokens = round_number(rng, 128, 32768)
    else:  # image patches, with or without a class token
        tokens = round_number(rng, 4, 256) * (rng.randint(6, 28) ** 2 + rng.randint(0, 2))
    if rng.random() < 0.14:
        vocabulary = between(rng, 8000, MAX_SIDE, rng.choice((1, 1, 2, 8, 128)))
        return as_pass(layout, tokens, vocabulary, hidden)
    ratio = rng.choice((0.125, 0.25, 0.5, 1, 1, 1.25, 1.5, 2, 8 / 3, 3, 3.5, 4, 4, 16 / 3, 7, 8))
    multiple = 256 if hidden >= 2048 else 32
    other = math.ceil(hidden * ratio / multiple) * multiple
    outputs, inputs = (hidden, other) if rng.random() < 0.4 else (other, hidden)
    return as_pass(layout, tokens, outputs, inputs)


def _narrow_layer(rng: random.Random, layout: str) -> Shape:
    """Classifier heads, recommenders and early vision stages."""
    inputs = rng.choice((round_number(rng, 16, 4096), between(rng, 64, 4096, 8)))
    if rng.random() < 0.55:
        classes = rng.choice((between(rng, 1, 40), between(rng, 100, 4000, rng.choice((1, 8, 8)))))
        return as_pass(layout, round_number(rng, 1, 2048), classes, inputs)
    rows = rng.choice((round_number(rng, 256, MAX_SIDE), between(rng, 1024, MAX_SIDE, 16)))
    outputs = rng.choice((between(rng, 1, 512), round_number(rng, 16, 1024)))
    return as_pass(layout, rows, outputs, min(inputs, round_number(rng, 32, 2048)))


def _attention(rng: random.Random, layout: str) -> Shape:
    keys = rng.choice((round_number(rng, 16, 2048), rng.randint(3, 28) ** 2 + rng.randint(0, 1)))
    queries = keys if rng.random() < 0.6 else round_number(rng, 1, 2048)
    head = max(1, round_number(rng, 16, 256))
    shapes = (queries, keys, head), (queries, head, keys), (head, keys, queries)
    m, n, k = rng.choices(shapes, (5, 2, 1) if layout == "rc" else (1, 3, 2))[0]
    return m, n, k, round_number(rng, 4, max(8, min(8192, 2**27 // (queries * keys))))


def _spread(rng: random.Random, layout: str) -> Shape:
    """Log-uniform sides: multiples of eight, on and beside tile boundaries, or anything."""
    style = rng.random()

    def side() -> int:
        if style < 0.4:
            return between(rng, 4, MAX_SIDE, 8)
        if style < 0.72:
            boundary = between(rng, 64, MAX_SIDE // 4, rng.choice((64, 128, 256)))
            return boundary + rng.choice((0, 0, 0, 0, 0, 0, 0, 8, 8, -8, 1, -1))
        return between(rng, 1, MAX_SIDE, rng.choice((1, 1, 1, 8)))

    return side(), side(), side(), 1 if rng.random() < 0.9 else between(rng, 2, 256)
