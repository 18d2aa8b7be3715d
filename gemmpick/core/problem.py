"""A problem of dense GEMM: `C[m,n] = A[m,k] @ B[k,n]`, with C row-major."""

import math
import operator
from collections.abc import Mapping, Sequence, Sized
from functools import lru_cache
from typing import Any, NamedTuple

from gemmpick.core.bounded import value_of
from gemmpick.core.dtypes import FULL_ALIGNMENT, ITEM_BYTES, alignment_of, dtype_name
from gemmpick.core.errors import InputError
from gemmpick.core.key import DENSE, UNLIKE
from gemmpick.core.quantities import SCALES, quantities

LAYOUTS = ("rc", "rr", "cr", "cc")
MAX_SIZE = 2**40
PANEL = 128  # elements of K in each part of a preshuffled weight: the widest row that TMA swizzles

Alignment = tuple[int, int, int]


class Variant(NamedTuple):
    """What sets a product apart from the plain one of its dtype."""

    scale: str = "none"
    out_dtype: str | None = None  # None: the inputs' dtype
    fast_accum: bool = False
    tf32: bool = False
    preshuffled: bool = False


PLAIN = Variant()
FP8_SCALE, FP8_OUT_DTYPE = "row", "bfloat16"


def default_variant(dtype: str) -> Variant:
    """What a caller means who names only the dtype."""
    return Variant(FP8_SCALE, FP8_OUT_DTYPE) if dtype.startswith("float8") else PLAIN


class Problem(NamedTuple):
    """All that changes the best kernel. `Problem.checked` builds one from untrusted values."""

    m: int
    n: int
    k: int
    batch: int = 1
    layout: str = "rc"
    dtype: str = "bfloat16"
    bias: bool = False
    # The power of two, up to 16 bytes, on which every row of A, B and C starts. None: packed.
    alignment: Alignment | None = None
    variant: Variant = PLAIN

    @classmethod
    def checked(
        cls,
        m: Any,
        n: Any,
        k: Any,
        batch: Any = 1,
        layout: Any = "rc",
        dtype: Any = "bfloat16",
        bias: Any = False,
        alignment: Sequence[int] | None = None,
        variant: Variant = PLAIN,
    ) -> "Problem":
        """Validate, and spell equal problems equally."""
        if layout not in LAYOUTS:
            raise InputError(f"unknown layout {layout!r}: use one of {', '.join(LAYOUTS)}")
        dtype = dtype_name(dtype)
        if variant != PLAIN:
            variant = _checked_variant(variant, dtype)
        sizes = _size("m", m), _size("n", n), _size("k", k), _size("batch", batch)
        packed = cls(*sizes, layout, dtype, bool(bias), None, variant)
        return packed if alignment is None else packed.aligned(checked_alignment(alignment))

    def aligned(self, alignment: Alignment) -> "Problem":
        """This problem with its rows starting on other boundaries."""
        return self._replace(alignment=None if alignment == self.packed_alignment else alignment)

    def as_dict(self) -> dict[str, Any]:
        """As the keywords of `pick`."""
        named = self._asdict() | self.variant._asdict() | {"out_dtype": self.out_dtype}
        del named["variant"]
        return named

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        return self.m, self.n, self.k, self.batch

    @property
    def operation(self) -> str:
        return DENSE

    @property
    def key_names(self) -> tuple[str, ...]:
        return ()

    @property
    def sizes_by_name(self) -> dict[str, float]:
        return {"m": self.m, "n": self.n, "k": self.k, "batch": self.batch}

    @property
    def numbers(self) -> Mapping[str, float]:
        """What a bound can be set on."""
        return _numbers_of(self)

    def resized(self, **sizes: Any) -> "Problem":
        """With other sizes, which are not checked."""
        return self._replace(**sizes)

    def quantity(self, name: str) -> float:
        return value_of(name, self.numbers)

    @property
    def coordinates(self) -> list[float]:
        """A point that lies close to those of problems that run alike. A unit is a doubling."""
        numbers = quantities(self)
        aligned = (vector == FULL_ALIGNMENT for vector in (numbers.vector_inputs, numbers.vector_c))
        traits = [*(side == "r" for side in self.layout), ITEM_BYTES[self.dtype], *aligned]
        return [math.log2(size or 1) for size in self.sizes] + [UNLIKE * x for x in traits]

    @property
    def kind(self) -> tuple[str, str]:
        """An instance is trusted only on the kinds of problem that it was timed on."""
        return self.layout, self.dtype

    @property
    def out_dtype(self) -> str:
        return self.variant.out_dtype or self.dtype

    @property
    def row_lengths(self) -> tuple[int, int, int]:
        """Elements along the contiguous side of A, B and C."""
        m, n, k, layout = self.m, self.n, self.k, self.layout
        return k if layout[0] == "r" else m, n if layout[1] == "r" else k, n

    @property
    def packed_alignment(self) -> Alignment:
        a, b, c = self.row_lengths
        item, out_item = ITEM_BYTES[self.dtype], ITEM_BYTES[self.out_dtype]
        return alignment_of(a * item), alignment_of(b * item), alignment_of(c * out_item)

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def bytes_moved(self) -> int:
        """Each operand read once and the output written once."""
        inputs = (self.m + self.n) * self.k * ITEM_BYTES[self.dtype]
        return self.batch * (inputs + self.m * self.n * ITEM_BYTES[self.out_dtype])

    def __str__(self) -> str:
        words = [f"{self.m}x{self.n}x{self.k}", self.layout, self.dtype]
        if self.batch != 1:
            words.append(f"batch={self.batch}")
        if self.bias:
            words.append("bias")
        if self.alignment:
            words.append("alignment=" + ",".join(map(str, self.alignment)))
        for field, value, plain in zip(Variant._fields, self.variant, PLAIN, strict=True):
            if value != plain:
                words.append(field if value is True else f"{field}={value}")
        return " ".join(words)


@lru_cache(64)  # every instance is asked about a problem in turn
def _numbers_of(problem: Problem) -> Mapping[str, float]:
    return quantities(problem)._asdict()


def _size(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    size = operator.index(value)
    if not 0 <= size <= MAX_SIZE:
        raise InputError(f"{name} must be from 0 to 2**40, not {size}")
    return size


def checked_alignment(alignment: Sequence[int]) -> Alignment:
    three = isinstance(alignment, Sized) and len(alignment) == 3
    if not three or not all(type(x) is int and x > 0 for x in alignment):
        raise InputError(f"alignment takes three byte counts, for A, B and C, not {alignment!r}")
    a, b, c = map(alignment_of, alignment)
    return a, b, c


def _checked_variant(variant: Variant, dtype: str) -> Variant:
    scale, out_dtype, *flags = variant
    if scale not in SCALES:
        raise InputError(f"unknown scale mode {scale!r}: use one of {', '.join(SCALES)}")
    out_dtype = dtype_name(out_dtype or dtype)
    return Variant(scale, None if out_dtype == dtype else out_dtype, *map(bool, flags))
