"""Features of a problem and a card that need no instance. A compact selector splits on these."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

from gemmpick.core.formulas import Formula, ceil, divisor, least, most
from gemmpick.core.key import Key
from gemmpick.core.steps import GPU, KEY, PROBLEM, read_input

MOST_PAIRED = 6  # of the keys, and of the parameters: the rest are features on their own
_MOST_WORDS = 64  # that get a feature each
_MOST_TILED_SIDE, _MOST_TILED_BATCH = 2**22, 2**14  # so that a double holds the count of tiles


def tree_features(problems: Sequence[Any]) -> dict[str, Formula]:
    """Those that a tree over problems like these may split on."""
    if not problems[0].key_names:
        return dense_features()
    numbers, is_word, sizes = varying_keys(problems)
    found = {name: Formula(KEY, name) for name in numbers} | is_word | of_sizes(sizes)
    for a, b in combinations(sizes, 2):
        others = (name for name in sizes if name not in (a, b))
        found |= {f"{a}_times_{b}_over_{c}": sizes[a] * sizes[b] / sizes[c] for c in others}
    return {"volume": math.prod(sizes.values(), start=most(1))} | found


def dense_features() -> dict[str, Formula]:
    """Files of versions 1 and 2 hold only these names, so each must keep its meaning."""

    def given(name: str) -> Formula:
        return Formula(PROBLEM, name)

    # An empty side counts as one, to keep ratios finite.
    m, n, k, batch = (most(given(name), 1) for name in ("m", "n", "k", "batch"))
    outputs = batch * m * n
    flops = 2 * outputs * k
    b_bytes = given("item_bytes") * n * k
    moved = (given("item_bytes") * m * k + b_bytes) * batch + outputs * given("out_bytes")
    rows, columns = least(m, _MOST_TILED_SIDE), least(n, _MOST_TILED_SIDE)
    copies, sms = least(batch, _MOST_TILED_BATCH), Formula(GPU, "sms")

    def waves(height: int, width: int) -> Formula:
        return copies * ceil(rows / height) * ceil(columns / width) / sms

    def use(height: int, width: int) -> Formula:
        """The share of whole waves of whole tiles that is real output."""
        return outputs / (height * width) / (ceil(waves(height, width)) * sms)

    counted = (16, 64), (64, 16), (32, 32), (64, 64), (128, 128), (128, 256)
    filled = (64, 64), (64, 128), (128, 128), (128, 256), (256, 128)
    form = "a_by_rows", "b_by_rows", "dtype_code", "item_bytes", "out_bytes", "bias", "scale"
    return {
        **{"m": m, "n": n, "k": k, "batch": batch, "outputs": outputs, "flops": flops},
        "bytes": moved,
        "flops_per_byte": flops / moved,
        "short_side": least(m, n),
        "m_over_n": m / n,
        "k_over_outputs": k / outputs,
        "b_bytes": b_bytes,
        "b_share": b_bytes * batch / moved,
        "outputs_per_byte": outputs / moved,
        **{f"waves_{height}x{width}": waves(height, width) for height, width in counted},
        **{f"use_{height}x{width}": use(height, width) for height, width in filled},
        "use_best": most(use(128, 256), use(256, 128), use(128, 128)),
        "use_m_64": m / (ceil(m / 64) * 64),
        "use_n_64": n / (ceil(n / 64) * 64),
        **{"m_divisor": divisor(m), "n_divisor": divisor(n), "k_divisor": divisor(k)},
        **{name: given(name) for name in ("vector_a", "vector_b", "vector_c", "vector_inputs")},
        "vector_all": least(given("vector_inputs"), given("vector_c")),
        "start_inputs": given("start_inputs"),
        "start_all": least(given("start_inputs"), given("start_c")),
        **{name: given(name) for name in (*form, "fast_accum", "tf32", "preshuffled")},
    }


class VaryingKeys(NamedTuple):
    numbers: dict[str, list[float]]  # the column of each key that is a number
    is_word: dict[str, Formula]
    sizes: dict[str, Formula]


def varying_keys(keys: Sequence[Key]) -> VaryingKeys:
    columns = zip(keys[0].names, zip(*(key.values for key in keys), strict=True), strict=True)
    varied = {name: values for name, values in columns if len(set(values)) > 1}
    words = sorted({(name, x) for name, own in varied.items() for x in own if isinstance(x, str)})
    numbers = {
        name: list(map(read_input, values))
        for name, values in varied.items()
        if not all(isinstance(value, str) for value in values)
    }
    # A key that is never over 1 is a flag or a share, and no size.
    sizes = [name for name, values in numbers.items() if max(values) > 1]
    return VaryingKeys(
        numbers,
        {f"{name}={word}": Formula(KEY, name, word) for name, word in words[:_MOST_WORDS]},
        {name: most(Formula(KEY, name), 1) for name in sizes[:MOST_PAIRED]},
    )


def of_sizes(sizes: dict[str, Formula]) -> dict[str, Formula]:
    found = {f"{name}_power": least(divisor(size), 256) for name, size in sizes.items()}
    for a, b in combinations(sizes, 2):
        found |= {f"{a}_times_{b}": sizes[a] * sizes[b], f"{a}_over_{b}": sizes[a] / sizes[b]}
    return found
