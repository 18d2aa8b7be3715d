"""The features on which a selector's tree splits: one definition for training, picks and exports.

They come in groups, so that a pick computes few that its path through the tree does not ask for.

The Python export copies `FUNCTIONS` and the C export is translated from them, so they keep to a
subset of Python on which the two languages agree to the bit:

- Statements: `name = expression`, unpacking a whole tuple argument, and one final `return`. A name
  keeps its type, int or float.
- Expressions: numbers (`2**20` too), `+ - * /`, `// % & | >> <<` on ints, one comparison at a
  time, `a if c else b`, `and`, `or`, `not`, `float`, `int`, `min` and `max` of two values, and a
  call of an earlier function that returns a float. The two sides of a choice have the same type.
  Nothing else from outside the function is used. There is no `log`: a tree does not need one.
- Ints stay under 2**53 for sizes from 0 to 2**40, so a product of sizes starts from a float or
  from capped sizes. Nothing divides by zero.

They run on every new shape, where a call to `min` or `max` costs as much as five operations.
Selector files name their features: once released, a name keeps its meaning.
"""

from collections.abc import Callable

from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.gpu import Gpu
from gemmpick.core.problem import Problem
from gemmpick.core.quantities import form_of, quantity_values

# `nonempty` and `capped` change no size from 1 up to these, so a pick on such sizes skips both.
ORDINARY_SIDE, ORDINARY_BATCH = 2**22, 2**14


def nonempty(m: int, n: int, k: int, batch: int) -> tuple[int, ...]:
    """The sizes that features are about. An empty side counts as one, to keep ratios finite."""
    return m or 1, n or 1, k or 1, batch or 1


def capped(sizes: tuple[int, ...]) -> tuple[int, ...]:
    """The sizes whose tiles are counted."""
    m, n, k, batch = sizes
    rows = m if m < 2**22 else 2**22
    columns = n if n < 2**22 else 2**22
    return rows, columns, k, batch if batch < 2**14 else 2**14


VOLUMES = (
    "m", "n", "k", "batch", "outputs", "flops", "bytes", "flops_per_byte",
    "short_side", "m_over_n", "k_over_outputs", "b_bytes", "b_share", "outputs_per_byte",
)  # fmt: skip


def volume_features(
    sizes: tuple[int, ...], item_bytes: float, out_bytes: float
) -> tuple[float, ...]:
    """The values of `VOLUMES`."""
    m, n, k, batch = sizes
    rows = m / 1  # the quickest way to a float
    columns = n / 1
    depth = k / 1
    copies = batch / 1
    outputs = copies * rows * columns
    flops = 2.0 * outputs * depth
    b_bytes = item_bytes * columns * depth
    moved = (item_bytes * rows * depth + b_bytes) * copies + outputs * out_bytes
    return (
        rows, columns, depth, copies, outputs, flops, moved, flops / moved,
        rows if rows < columns else columns, rows / columns, depth / outputs,
        b_bytes, b_bytes * copies / moved, outputs / moved,
    )  # fmt: skip


def waves(tiled: tuple[int, ...], _outputs: float, sms: int, height: int, width: int) -> float:
    m, n, _k, batch = tiled
    # Dividing a negated size rounds up, and the two signs cancel.
    return batch * (-m // height) * (-n // width) / sms


def use(tiled: tuple[int, ...], outputs: float, sms: int, height: int, width: int) -> float:
    """The share of whole waves of whole tiles that is real output."""
    m, n, _k, batch = tiled
    tiles = batch * (-m // height) * (-n // width)
    return outputs / (height * width) / (tiles + -tiles % sms)


def best_use(tiled: tuple[int, ...], outputs: float, sms: int, narrow: int, wide: int) -> float:
    oblong = max(use(tiled, outputs, sms, narrow, wide), use(tiled, outputs, sms, wide, narrow))
    return max(oblong, use(tiled, outputs, sms, narrow, narrow))


# Each feature's function, and the sides of its tile.
TILINGS = {
    "waves_16x64": (waves, 16, 64),
    "waves_64x16": (waves, 64, 16),
    "waves_32x32": (waves, 32, 32),
    "waves_64x64": (waves, 64, 64),
    "waves_128x128": (waves, 128, 128),
    "waves_128x256": (waves, 128, 256),
    "use_64x64": (use, 64, 64),
    "use_64x128": (use, 64, 128),
    "use_128x128": (use, 128, 128),
    "use_128x256": (use, 128, 256),
    "use_256x128": (use, 256, 128),
    "use_best": (best_use, 128, 256),
}

EDGES = ("use_m_64", "use_n_64", "m_divisor", "n_divisor", "k_divisor")


def edge_features(sizes: tuple[int, ...]) -> tuple[float, ...]:
    """The values of `EDGES`."""
    m, n, k, _batch = sizes
    return m / (m + 63 & -64), n / (n + 63 & -64), m & -m, n & -n, k & -k


# These follow from the form and the alignment of the rows, whatever the sizes are otherwise.
TRAITS = (
    "vector_a", "vector_b", "vector_c", "vector_inputs", "vector_all", "start_inputs", "start_all",
    "a_by_rows", "b_by_rows", "dtype_code", "item_bytes", "out_bytes", "bias",
    "scale", "fast_accum", "tf32", "preshuffled",
)  # fmt: skip


def trait_features(numbers: tuple[int, ...], form: tuple[int, ...]) -> tuple[float, ...]:
    """The values of `TRAITS`, from the fields of a problem's `Quantities` and `Form`."""
    (
        _m, _n, _k, _batch, _outputs, bias, _start_a, _start_b, start_c, start_inputs,
        vector_a, vector_b, vector_c, vector_inputs,
        out_bytes, scale, fast_accum, tf32, preshuffled,
    ) = numbers  # fmt: skip
    (
        a_by_rows, b_by_rows, dtype_code, item_bytes, _out_bytes, _bias,
        _given_a, _given_b, _given_c, _scale, _fast_accum, _tf32, _preshuffled,
    ) = form  # fmt: skip
    return (
        vector_a, vector_b, vector_c, vector_inputs,
        vector_c if vector_c < vector_inputs else vector_inputs,
        start_inputs, start_c if start_c < start_inputs else start_inputs,
        a_by_rows, b_by_rows, dtype_code, item_bytes, out_bytes, bias,
        scale, fast_accum, tf32, preshuffled,
    )  # fmt: skip


FUNCTIONS: tuple[Callable[..., object], ...] = (
    quantity_values, nonempty, capped, volume_features, waves, use, best_use, edge_features,
    trait_features,
)  # fmt: skip
NAMES = (*VOLUMES, *TILINGS, *EDGES, *TRAITS)
OUTPUTS = NAMES.index("outputs")


def problem_features(problem: Problem, gpu: Gpu) -> tuple[float, ...]:
    """The values of `NAMES`."""
    sizes, form = nonempty(*problem.sizes), form_of(problem)
    volumes = volume_features(sizes, ITEM_BYTES[problem.dtype], ITEM_BYTES[problem.out_dtype])
    tiled, outputs, sms = capped(sizes), volumes[OUTPUTS], gpu.sms
    return (
        *volumes,
        *[function(tiled, outputs, sms, a, b) for function, a, b in TILINGS.values()],
        *edge_features(sizes),
        *trait_features(quantity_values(*problem.sizes, form), form),
    )
