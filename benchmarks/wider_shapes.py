"""Real shapes that the collector's sampler leaves out: convolutions, long batches, gradients."""

import random
from collections.abc import Iterator, Sequence

from gemmpick.collect.shapes import GIANT, MOST_BYTES, as_pass, between, round_number
from gemmpick.problem import Problem

_MOST_ROWS = 2**23


def wider_problems(seed: int, examples: Sequence[Problem]) -> Iterator[Problem]:
    """Without end, each in the layout, dtype and variant of one of `examples`."""
    rng = random.Random(seed)
    while True:
        example = rng.choice(examples)
        source = rng.choice((_convolution, _convolution, _many_small, _attention, _long_layer))
        m, n, k, batch = source(rng, example.layout)
        bias = example.bias and batch == 1
        problem = example._replace(m=m, n=n, k=k, batch=batch, bias=bias, alignment=None)
        fits = batch * m * n * k <= GIANT and problem.bytes_moved <= MOST_BYTES
        if fits and max(m, n, k) <= _MOST_ROWS:
            yield problem


def _convolution(rng, layout):
    """Unfolded: a row for each output pixel. Channels double as the image's side halves."""
    stage = rng.randint(0, 5)
    side = -(-rng.choice((224, 224, 256, 299, 384, 512, 640)) // (1 << stage))
    channels = 8 * max(1, round(round_number(rng, 16, 64) * 2**stage / 16))
    outputs = channels * rng.choice((1, 1, 2, 4, 6))
    window = rng.choice((1, 1, 9, 9, 25))
    if stage <= 1 and rng.random() < 0.4:  # the first layer reads three colours
        channels, window = 3, rng.choice((9, 16, 49))
    elif rng.random() < 0.3:
        channels, outputs = outputs, channels
    return as_pass(layout, round_number(rng, 1, 256) * side * side, outputs, channels * window)


def _many_small(rng, layout):
    """Feature interactions, windows and per-sample transforms."""
    m, n, k = (rng.choice((between(rng, 1, 64), round_number(rng, 4, 128))) for _ in range(3))
    return m, m if rng.random() < 0.5 else n, k, round_number(rng, 256, 131072)


def _attention(rng, layout):
    """Scores and values with their gradients, over many heads or windows, or a long context."""
    keys = rng.choice((round_number(rng, 32, 16384), rng.randint(4, 24) ** 2 + rng.randint(0, 1)))
    queries = rng.choice((keys, keys, keys, 1, round_number(rng, 1, 512)))
    head = rng.choice((16, 24, 32, 40, 48, 64, 64, 64, 80, 96, 128, 128, 256))
    products = {
        "rc": ((queries, keys, head),),
        "rr": ((queries, head, keys),),
    }.get(layout, ((keys, head, queries), (head, keys, queries)))
    return *rng.choice(products), round_number(rng, 8, 32768)


def _long_layer(rng, layout):
    """A narrow layer over very many tokens, whose weight gradient sums over them all."""
    width = round_number(rng, 32, 1536)
    sides = [width, width * rng.choice((1, 2, 3, 4))]
    rng.shuffle(sides)
    return as_pass(layout, round_number(rng, 16384, 2**21), *sides)
