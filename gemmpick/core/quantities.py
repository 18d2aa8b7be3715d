"""The numbers of a dense problem that legality and features are written in."""

from typing import Any, NamedTuple

from gemmpick.core.dtypes import ITEM_BYTES

# Selector files depend on the order: add at the end.
SCALES = ("none", "tensor", "row")
_DTYPE_CODES = {name: code for code, name in enumerate(ITEM_BYTES)}


class Quantities(NamedTuple):
    """The numbers about a problem on which a `Legality` can set bounds."""

    m: int
    n: int
    k: int
    batch: int
    outputs: int  # batch * m * n: exact up to 2**53, and at most 2**62
    bias: int
    start_a: int  # bytes on which rows start
    start_b: int
    start_c: int
    start_inputs: int  # the lesser of A's and B's
    vector_a: int  # bytes that divide both the start and the length of every row
    vector_b: int
    vector_c: int
    vector_inputs: int
    out_bytes: int
    scale: int  # position in SCALES
    fast_accum: int
    tf32: int
    preshuffled: int


class Form(NamedTuple):
    """All of a problem but its sizes, as integers."""

    a_by_rows: int
    b_by_rows: int
    dtype_code: int  # position in ITEM_BYTES
    item_bytes: int
    out_bytes: int
    bias: int
    given_a: int  # the problem's alignment; 0: packed
    given_b: int
    given_c: int
    scale: int
    fast_accum: int
    tf32: int
    preshuffled: int


def form_of(problem: tuple[Any, ...]) -> tuple[int, ...]:
    """The fields of `Form`, in a plain tuple because that unpacks faster."""
    _, _, _, _, layout, dtype, bias, alignment, variant = problem
    scale, out_dtype, fast_accum, tf32, preshuffled = variant
    return (
        int(layout[0] == "r"), int(layout[1] == "r"),
        _DTYPE_CODES[dtype], ITEM_BYTES[dtype], ITEM_BYTES[out_dtype or dtype],
        int(bias), *(alignment or (0, 0, 0)),
        SCALES.index(scale), int(fast_accum), int(tf32), int(preshuffled),
    )  # fmt: skip


# The exports compute the same numbers by the formulas of gemmpick.selector.export.dense.
def quantity_values(m: int, n: int, k: int, batch: int, form: tuple[int, ...]) -> tuple[int, ...]:
    """The fields of `Quantities`."""
    (
        a_by_rows, b_by_rows, _dtype_code, item_bytes, out_bytes, bias,
        given_a, given_b, given_c, scale, fast_accum, tf32, preshuffled,
    ) = form  # fmt: skip
    product = 1.0 * batch * m * n
    outputs = int(product) if product < 2.0**62 else 2**62
    row_a = (k if a_by_rows else m) * item_bytes | 16
    row_b = (n if b_by_rows else k) * item_bytes | 16
    row_c = n * out_bytes | 16
    packed_a = row_a & -row_a
    packed_b = row_b & -row_b
    packed_c = row_c & -row_c
    start_a = given_a or packed_a
    start_b = given_b or packed_b
    start_c = given_c or packed_c
    vector_a = start_a if start_a < packed_a else packed_a
    vector_b = start_b if start_b < packed_b else packed_b
    vector_c = start_c if start_c < packed_c else packed_c
    return (
        m, n, k, batch, outputs, bias,
        start_a, start_b, start_c, start_a if start_a < start_b else start_b,
        vector_a, vector_b, vector_c, vector_a if vector_a < vector_b else vector_b,
        out_bytes, scale, fast_accum, tf32, preshuffled,
    )  # fmt: skip


def quantities(problem: tuple[Any, ...]) -> Quantities:
    m, n, k, batch = problem[:4]
    return Quantities._make(quantity_values(m, n, k, batch, form_of(problem)))
