"""What a file says about one GEMM, and how that becomes a `Problem`."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from gemmpick.core.dtypes import FP8, ITEM_BYTES, alignment_of
from gemmpick.core.errors import InputError
from gemmpick.core.problem import FP8_OUT_DTYPE, FP8_SCALE, MAX_SIZE, Problem, Variant
from gemmpick.workloads.text import quoted

# Of A, B and C, in elements. None: packed.
LeadingDims = tuple[int | None, int | None, int | None]
PACKED: LeadingDims = (None, None, None)

# The tools' names for a type never clash, so one table serves them all.
_SPELLINGS = {
    "float16": "half fp16 f16 f16_r h r_16f half_t f16_t",
    "bfloat16": "bf16 bf16_r r_16bf bhalf_t bf16_t",
    "float32": "float fp32 f32 f32_r s r_32f tf32 xf32_r",
    "float64": "double fp64 f64 f64_r d r_64f",
    "int8": "i8 s8 i8_r r_8i int8_t",
    FP8: "fp8 f8 float8 e4m3 fe4m3 fp8_e4m3 float8_e4m3 f8_r r_8f_e4m3 f8_t",
    "float8_e4m3fnuz": "f8_fnuz_r r_8f_e4m3_fnuz",
    "float8_e5m2": "bf8 e5m2 fe5m2 fp8_e5m2 bf8_r r_8f_e5m2 bf8_t",
    "float8_e5m2fnuz": "bf8_fnuz_r r_8f_e5m2_fnuz",
}
_DTYPES = {word: name for name, words in _SPELLINGS.items() for word in (name, *words.split())}
_Value = TypeVar("_Value")
_FLIPPED = {"r": "c", "c": "r", "?": "?"}

UNKNOWN_TYPE = "the input type is not one that gemmpick knows"
BLOCK_SCALES = "the scales are per block, so it is not a dense problem"
UNREAD_TIME = "a time that is not a number is left out"


class Skipped(InputError):
    """A record that gives no problem. Workloads count these by `reason` and read on."""

    def __init__(self, reason: str, example: str = "") -> None:
        super().__init__(f"{reason}: {quoted(example)}" if example else reason)
        self.reason = reason


class Operand(NamedTuple):
    """A matrix as it enters the product, after any transposition."""

    type: str = ""  # as the file spells it
    order: str = "?"  # r, c or unknown
    leading: int | None = None

    def transposed(self) -> Operand:
        return Operand(self.type, _FLIPPED[self.order], self.leading)


class FileGemm(NamedTuple):
    """A GEMM in our convention. "?" and None stand for what the file does not say."""

    m: int
    n: int
    k: int
    batch: int = 1
    layout: str = "??"
    dtype: str | None = None
    bias: bool = False
    leading: LeadingDims = PACKED
    scale: str | None = None
    out_dtype: str | None = None
    fast_accum: bool = False
    tf32: bool = False
    preshuffled: bool = False
    b_dtype: str | None = None  # only where it differs from A's
    swapped: bool = False  # the file's m is our n
    byte_inputs: bool = False  # where `dtype` is None: the file says only that it has 8 bits
    remark: str = ""  # for the user, on how the record was read

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        return self.m, self.n, self.k, self.batch

    def resolved(self, layout: str, dtype: str) -> tuple[Problem, LeadingDims, list[str]]:
        """The problem, its padded leading dimensions, and what was assumed on the way."""
        if min(sizes := self.sizes) < 1 or max(sizes) > MAX_SIZE:
            raise Skipped("a size is not from 1 to 2**40", "x".join(map(str, sizes)))
        remarks = [self.remark] if self.remark else []
        if "?" in self.layout:
            remarks.append(f"no layout given, so {layout} fills in")
            layout = "".join(
                default if said == "?" else said
                for said, default in zip(self.layout, layout, strict=True)
            )
        else:
            layout = self.layout
        if self.dtype is None and self.byte_inputs:
            dtype = dtype if ITEM_BYTES[dtype] == 1 else FP8
            remarks.append(f"8-bit inputs of no given type, so {dtype} fills in")
        elif self.dtype is None:
            remarks.append(f"no dtype given, so {dtype} fills in")
        dtype = self.dtype or dtype
        if self.b_dtype:
            remarks.append(f"A is {dtype} and B is {self.b_dtype}, so A's type is used")
        variant = self._variant(dtype, remarks)
        problem = Problem.checked(*sizes, layout, dtype, self.bias, None, variant)
        leading = self._padding(problem, remarks)
        if leading != PACKED:
            items = ITEM_BYTES[dtype], ITEM_BYTES[dtype], ITEM_BYTES[problem.out_dtype]
            rows = zip(leading, problem.row_lengths, items, strict=True)
            a, b, c = (alignment_of((stride or length) * item) for stride, length, item in rows)
            problem = problem.aligned((a, b, c))
        return Problem._make(map(_interned, problem)), _interned(leading), remarks

    def _variant(self, dtype: str, remarks: list[str]) -> Variant:
        scale, out_dtype = self.scale, self.out_dtype
        if dtype.startswith("float8"):
            if scale is None:
                remarks.append(f"no scale mode given for fp8, so {FP8_SCALE} fills in")
            if out_dtype is None:
                remarks.append(f"no output type given for fp8, so {FP8_OUT_DTYPE} fills in")
            scale, out_dtype = scale or FP8_SCALE, out_dtype or FP8_OUT_DTYPE
        tf32 = self.tf32 and dtype == "float32"
        return Variant(scale or "none", out_dtype, self.fast_accum, tf32, self.preshuffled)

    def _padding(self, problem: Problem, remarks: list[str]) -> LeadingDims:
        if self.leading == PACKED:
            return PACKED
        m, n, k, layout = problem.m, problem.n, problem.k, problem.layout
        row_counts = m if layout[0] == "r" else k, k if layout[1] == "r" else n, m
        padded: list[int | None] = []
        for stride, length, rows in zip(self.leading, problem.row_lengths, row_counts, strict=True):
            padded.append(stride if stride and stride > length else None)
            if stride and 0 < stride < length and rows > 1:
                remarks.append("a leading dimension is shorter than its row, so it is ignored")
        a, b, c = padded
        return (a, b, c) if a or b or c else PACKED


class LayerForm(NamedTuple):
    """What a key of experts leaves out, and a compiled kernel depends on."""

    activation: str | None = None  # None for another kind of layer
    bias: bool = False


class Record(NamedTuple):
    """One mention of a GEMM in a file."""

    gemm: Any  # a `FileGemm`, or a `Problem` or a `Key` if the file leaves nothing to resolve
    repeats: int = 1  # 0: only a further timing of an earlier record
    time_us: float | None = None
    commented: bool = False
    form: LayerForm | None = None  # from a model


def record_from(read: Callable[..., object], *parts: object, **details: Any) -> Record | Skipped:
    """The record of `read(*parts)`, or why it gives none."""
    try:
        return Record(read(*parts), **details)
    except Skipped as skipped:
        return skipped


def row_major(sizes: tuple[int, int, int, int], a: Operand, b: Operand, out: Operand) -> FileGemm:
    """`out = a @ b` with sizes m, n, k and batch, turned so that the output is row-major."""
    m, n, k, batch = sizes
    swapped = out.order == "c"
    if swapped:  # the same bytes, read as row-major, are the transpose: B' @ A'
        m, n, a, b = n, m, b.transposed(), a.transposed()
    a_dtype, b_dtype = input_dtype(a.type), input_dtype(b.type)
    return FileGemm(
        m, n, k, batch, a.order + b.order, a_dtype or b_dtype,
        leading=(a.leading, b.leading, out.leading),
        out_dtype=known_dtype(out.type),
        tf32="tf32" in (a.type + b.type).lower(),
        b_dtype=b_dtype if a_dtype and b_dtype != a_dtype else None,
        swapped=swapped,
    )  # fmt: skip


@lru_cache(maxsize=4096, typed=True)
def _interned(value: _Value) -> _Value:
    """Equal values share one object, so that a million problems take less memory."""
    return value


def blas_order(transpose: str) -> str:
    """The order in which a column-major operand enters the product, given BLAS's N, T or C."""
    if transpose.upper() not in ("N", "T", "C"):
        raise Skipped("a transpose is not N, T or C", transpose)
    return "c" if transpose.upper() == "N" else "r"


def known_dtype(spelling: str) -> str | None:
    return _DTYPES.get(spelling.lower().removeprefix("torch."))


def input_dtype(spelling: str) -> str | None:
    """Our name for an input's type; None if the file gives none."""
    dtype = known_dtype(spelling)
    if spelling and dtype is None:
        raise Skipped(UNKNOWN_TYPE, spelling)
    return dtype


def parse_int(word: str) -> int:
    """An integer argument. Variables are never expanded."""
    if word.isascii() and word.removeprefix("-").isdigit() and len(word) <= 20:
        return int(word)
    raise Skipped(
        "an argument is a variable" if "$" in word else "an argument is not an integer", word
    )
