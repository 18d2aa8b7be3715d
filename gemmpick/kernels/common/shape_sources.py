"""Where sampled shapes come from: kinds of real layers, and the whole range."""

import math
import random

MAX_SIDE = 131072

Shape = tuple[int, int, int, int]  # m, n, k, batch


def _between(rng: random.Random, least: float, most: float, multiple: int = 1) -> int:
    """A size whose logarithm is uniform."""
    size = math.exp(rng.uniform(math.log(least), math.log(most)))
    return max(1, round(size / multiple)) * multiple


def _round_number(rng: random.Random, least: int, most: int) -> int:
    """A power of two, or a small odd multiple of one, as people choose sizes."""
    factor = rng.choice((1, 1, 1, 1, 3, 3, 5, 7, 9))
    power = round(math.log2(_between(rng, least, most) / factor))
    return factor << max(0, power)


def _as_pass(layout: str, rows: int, outputs: int, inputs: int) -> Shape:
    """A layer's forward product, or the gradient that has this layout."""
    if layout == "rr":
        return rows, inputs, outputs, 1
    if layout == "cr":
        return outputs, inputs, rows, 1
    return rows, outputs, inputs, 1


def transformer(rng: random.Random, layout: str) -> Shape:
    decoding = layout == "rc" and rng.random() < 0.55
    hidden = _round_number(rng, 1024 if decoding else 128, 12288)
    if decoding:
        tokens = rng.choice((_round_number(rng, 1, 256), _between(rng, 1, 400)))
        tokens = 1 if rng.random() < 0.08 else tokens
    elif rng.random() < 0.7:
        tokens = _round_number(rng, 128, 32768)
    else:  # image patches, with or without a class token
        tokens = _round_number(rng, 4, 256) * (rng.randint(6, 28) ** 2 + rng.randint(0, 2))
    if rng.random() < 0.14:
        vocabulary = _between(rng, 8000, MAX_SIDE, rng.choice((1, 1, 2, 8, 128)))
        return _as_pass(layout, tokens, vocabulary, hidden)
    ratio = rng.choice((0.125, 0.25, 0.5, 1, 1, 1.25, 1.5, 2, 8 / 3, 3, 3.5, 4, 4, 16 / 3, 7, 8))
    multiple = 256 if hidden >= 2048 else 32
    other = math.ceil(hidden * ratio / multiple) * multiple
    outputs, inputs = (hidden, other) if rng.random() < 0.4 else (other, hidden)
    return _as_pass(layout, tokens, outputs, inputs)


def narrow_layer(rng: random.Random, layout: str) -> Shape:
    """Classifier heads, recommenders and early vision stages."""
    inputs = rng.choice((_round_number(rng, 16, 4096), _between(rng, 64, 4096, 8)))
    if rng.random() < 0.55:
        classes = rng.choice(
            (_between(rng, 1, 40), _between(rng, 100, 4000, rng.choice((1, 8, 8))))
        )
        return _as_pass(layout, _round_number(rng, 1, 2048), classes, inputs)
    rows = rng.choice((_round_number(rng, 256, MAX_SIDE), _between(rng, 1024, MAX_SIDE, 16)))
    outputs = rng.choice((_between(rng, 1, 512), _round_number(rng, 16, 1024)))
    return _as_pass(layout, rows, outputs, min(inputs, _round_number(rng, 32, 2048)))


def attention(rng: random.Random, layout: str) -> Shape:
    keys = rng.choice((_round_number(rng, 16, 2048), rng.randint(3, 28) ** 2 + rng.randint(0, 1)))
    queries = keys if rng.random() < 0.6 else _round_number(rng, 1, 2048)
    head = max(1, _round_number(rng, 16, 256))
    shapes = (queries, keys, head), (queries, head, keys), (head, keys, queries)
    m, n, k = rng.choices(shapes, (5, 2, 1) if layout == "rc" else (1, 3, 2))[0]
    return m, n, k, _round_number(rng, 4, max(8, min(8192, 2**27 // (queries * keys))))


def spread(rng: random.Random, layout: str) -> Shape:
    """Log-uniform sides: multiples of eight, on and beside tile boundaries, or anything."""
    style = rng.random()

    def side() -> int:
        if style < 0.4:
            return _between(rng, 4, MAX_SIDE, 8)
        if style < 0.72:
            boundary = _between(rng, 64, MAX_SIDE // 4, rng.choice((64, 128, 256)))
            return boundary + rng.choice((0, 0, 0, 0, 0, 0, 0, 8, 8, -8, 1, -1))
        return _between(rng, 1, MAX_SIDE, rng.choice((1, 1, 1, 8)))

    return side(), side(), side(), 1 if rng.random() < 0.9 else _between(rng, 2, 256)


def convolution(rng: random.Random, layout: str) -> Shape:
    """As a product, with a row for each output pixel. Channels double as the side halves."""
    stage = rng.randint(0, 5)
    side = -(-rng.choice((224, 224, 256, 299, 384, 512, 640)) // (1 << stage))
    channels = 8 * max(1, round(_round_number(rng, 16, 64) * 2**stage / 16))
    outputs = channels * rng.choice((1, 1, 2, 4, 6))
    window = rng.choice((1, 1, 9, 9, 25))
    if stage <= 1 and rng.random() < 0.4:  # the first layer reads three colours
        channels, window = 3, rng.choice((9, 16, 49))
    elif rng.random() < 0.3:
        channels, outputs = outputs, channels
    return _as_pass(layout, _round_number(rng, 1, 256) * side * side, outputs, channels * window)


def many_small(rng: random.Random, layout: str) -> Shape:
    """Feature interactions, windows and per-sample transforms."""
    m, n, k = (rng.choice((_between(rng, 1, 64), _round_number(rng, 4, 128))) for _ in range(3))
    return m, m if rng.random() < 0.5 else n, k, _round_number(rng, 256, 131072)


def many_heads(rng: random.Random, layout: str) -> Shape:
    """Scores and values with their gradients, over many heads or windows, or a long context."""
    keys = rng.choice((_round_number(rng, 32, 16384), rng.randint(4, 24) ** 2 + rng.randint(0, 1)))
    queries = rng.choice((keys, keys, keys, 1, _round_number(rng, 1, 512)))
    head = rng.choice((16, 24, 32, 40, 48, 64, 64, 64, 80, 96, 128, 128, 256))
    products = {
        "rc": ((queries, keys, head),),
        "rr": ((queries, head, keys),),
    }.get(layout, ((keys, head, queries), (head, keys, queries)))
    return *rng.choice(products), _round_number(rng, 8, 32768)


def long_layer(rng: random.Random, layout: str) -> Shape:
    """A narrow layer over very many tokens, whose weight gradient sums over them all."""
    width = _round_number(rng, 32, 1536)
    sides = [width, width * rng.choice((1, 2, 3, 4))]
    rng.shuffle(sides)
    return _as_pass(layout, _round_number(rng, 16384, 2**21), *sides)
