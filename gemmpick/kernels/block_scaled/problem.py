"""The key of a block-scaled product, and the dense problem with the same matrices."""

from typing import Any

from gemmpick.core.dtypes import FP8, HALF_DTYPES
from gemmpick.core.errors import InputError
from gemmpick.core.key import Key
from gemmpick.core.problem import Problem, Variant

NAME = "block_scaled_mm"
BLOCK = 128  # elements of K that share a scale, and columns of B that do
LARGEST = 448.0  # of fp8
LEAST_SCALE = 2.0**-100  # for a block of zeros
OUT_DTYPES = *HALF_DTYPES, "float32"
TORCH_MULTIPLE = 4  # cuBLAS takes M, and the scales of a column of B, only in such multiples


def key_of(m: int, n: int, k: int, out_dtype: Any = "bfloat16") -> Key:
    if (out := str(out_dtype).removeprefix("torch.")) not in OUT_DTYPES:
        raise InputError(f"out_dtype must be one of {', '.join(OUT_DTYPES)}, not {out_dtype!r}")
    m, n, k = Problem.checked(m, n, k)[:3]
    return Key.checked({"operation": NAME, "m": m, "n": n, "k": k, "out_dtype": out})


def as_dense(key: Key, bias: bool = False) -> Problem:
    named: dict[str, Any] = key.as_dict()
    variant = Variant("row", named["out_dtype"])
    return Problem(named["m"], named["n"], named["k"], dtype=FP8, bias=bias, variant=variant)
