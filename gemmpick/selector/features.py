"""The features on which a selector's tree splits: one definition for training, picks and exports.

The Python export copies `shape_features` and the C export is translated from it, so it keeps to
a subset of Python on which the two languages agree to the bit:

- Statements: `name = expression`, unpacking a whole tuple argument, and one final `return` of a
  tuple. A name keeps its type, int or float. Nothing from outside the function is used.
- Expressions: numbers (`2**20` too), `+ - * /`, `// % & | >> <<` on ints, one comparison at a
  time, `a if c else b`, `and`, `or`, `not`, `float`, `int`, and `min` and `max` of two values.
  The two sides of a choice have the same type. There is no `log`: a tree does not need one.
- Ints stay under 2**53 for sizes from 0 to 2**40, so a product of sizes starts from a float or
  from capped sizes. Nothing divides by zero.

It runs on every new shape, where a call to `min` or `max` costs as much as five operations.
Selector files name their features: once released, a name keeps its meaning.
"""

from gemmpick.problem import Gpu, Problem, form_of, quantity_values

NAMES = (
    "m", "n", "k", "batch", "outputs", "flops", "bytes", "flops_per_byte",
    "short_side", "m_over_n", "k_over_outputs", "b_bytes", "b_share", "outputs_per_byte",
    "waves_16x64", "waves_64x16", "waves_32x32", "waves_64x64", "waves_128x128", "waves_128x256",
    "use_64x64", "use_64x128", "use_128x128", "use_128x256", "use_256x128", "use_best",
    "use_m_64", "use_n_64", "m_divisor", "n_divisor", "k_divisor",
    "vector_a", "vector_b", "vector_c", "vector_inputs", "vector_all", "start_inputs", "start_all",
    "a_by_rows", "b_by_rows", "dtype_code", "item_bytes", "out_bytes", "bias",
    "scale", "fast_accum", "tf32", "preshuffled",
)  # fmt: skip


def shape_features(numbers: tuple[int, ...], form: tuple[int, ...], sms: int) -> tuple[float, ...]:
    """The values of `NAMES`, from the fields of a problem's `Quantities` and `Form`."""
    (
        m, n, k, batch, _outputs, bias, _start_a, _start_b, start_c, start_inputs,
        vector_a, vector_b, vector_c, vector_inputs,
        out_bytes, scale, fast_accum, tf32, preshuffled,
    ) = numbers  # fmt: skip
    (
        a_by_rows, b_by_rows, dtype_code, item_bytes, _out_bytes, _bias,
        _given_a, _given_b, _given_c, _scale, _fast_accum, _tf32, _preshuffled,
    ) = form  # fmt: skip
    # An empty side counts as one, which keeps every ratio finite.
    m = m or 1
    n = n or 1
    k = k or 1
    batch = batch or 1
    outputs = 1.0 * batch * m * n
    flops = 2.0 * outputs * k
    b_bytes = 1.0 * item_bytes * n * k
    moved = (1.0 * item_bytes * m * k + b_bytes) * batch + outputs * out_bytes

    rows = m if m < 2**22 else 2**22
    columns = n if n < 2**22 else 2**22
    copies = batch if batch < 2**14 else 2**14
    down_64 = copies * (rows + 63 >> 6)
    down_128 = copies * (rows + 127 >> 7)
    across_64 = columns + 63 >> 6
    across_128 = columns + 127 >> 7
    tiles_64x64 = down_64 * across_64
    tiles_64x128 = down_64 * across_128
    tiles_128x128 = down_128 * across_128
    tiles_128x256 = down_128 * (columns + 255 >> 8)
    tiles_256x128 = copies * (rows + 255 >> 8) * across_128
    # The share of whole waves of whole tiles that is real output. Areas are in tiles of 64x64.
    area = outputs / 4096
    use_128x128 = area / 4 / (tiles_128x128 + -tiles_128x128 % sms)
    use_128x256 = area / 8 / (tiles_128x256 + -tiles_128x256 % sms)
    use_256x128 = area / 8 / (tiles_256x128 + -tiles_256x128 % sms)
    use_large = use_128x256 if use_128x256 > use_256x128 else use_256x128
    return (
        m, n, k, batch, outputs, flops, moved, flops / moved,
        m if m < n else n, m / n, k / outputs, b_bytes, b_bytes * batch / moved, outputs / moved,
        copies * (rows + 15 >> 4) * across_64 / sms, down_64 * (columns + 15 >> 4) / sms,
        copies * (rows + 31 >> 5) * (columns + 31 >> 5) / sms,
        tiles_64x64 / sms, tiles_128x128 / sms, tiles_128x256 / sms,
        area / (tiles_64x64 + -tiles_64x64 % sms), area / 2 / (tiles_64x128 + -tiles_64x128 % sms),
        use_128x128, use_128x256, use_256x128,
        use_large if use_large > use_128x128 else use_128x128,
        m / (m + 63 & -64), n / (n + 63 & -64), m & -m, n & -n, k & -k,
        vector_a, vector_b, vector_c, vector_inputs,
        vector_c if vector_c < vector_inputs else vector_inputs,
        start_inputs, start_c if start_c < start_inputs else start_inputs,
        a_by_rows, b_by_rows, dtype_code, item_bytes, out_bytes, bias,
        scale, fast_accum, tf32, preshuffled,
    )  # fmt: skip


def problem_features(problem: Problem, gpu: Gpu) -> tuple[float, ...]:
    form = form_of(problem)
    return shape_features(quantity_values(*problem[:4], form), form, gpu.sms)
