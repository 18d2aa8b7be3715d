"""The frozen values that every part of gemmpick speaks.

`C[m,n] = A[m,k] @ B[k,n]`, with C row-major. The selector imports this module, so it stays light.
"""

import operator
from collections import namedtuple
from collections.abc import Mapping, Sequence, Sized

# Importing `typing` would add a quarter to the time of a first pick. So this module and the
# selector use these two stand-ins, and only type checkers see the real ones.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NamedTuple
else:
    Any = object

    class _NamedTupleType(type):
        def __new__(cls, name, _bases, body):
            declared = type(name, (), body).__annotations__
            defaults = [body[field] for field in declared if field in body]
            made = namedtuple(name, declared, defaults=defaults)
            for key in body.keys() - declared.keys():
                setattr(made, key, body[key])
            return made

    NamedTuple = type.__new__(_NamedTupleType, "NamedTuple", (), {})

LAYOUTS = ("rc", "rr", "cr", "cc")
# Selector files depend on the order of ITEM_BYTES and SCALES: add to them at the end.
ITEM_BYTES = {
    "bfloat16": 2,
    "float16": 2,
    "float32": 4,
    "float64": 8,
    "float8_e4m3fn": 1,
    "float8_e4m3fnuz": 1,
    "float8_e5m2": 1,
    "float8_e5m2fnuz": 1,
    "int8": 1,
}
_DTYPE_CODES = {name: code for code, name in enumerate(ITEM_BYTES)}
SCALES = ("none", "tensor", "row")
MAX_SIZE = 2**40
FULL_ALIGNMENT = 16  # bytes: the widest access of one thread, and what TMA asks for
PANEL = 128  # elements of K in each part of a preshuffled weight: the widest row that TMA swizzles
VENDOR_FAMILY = "vendor"

Alignment = tuple[int, int, int]
Param = int | float | str


class InputError(ValueError):
    """A user's mistake. The message names the cause; the command line prints it and no more."""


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

    @property
    def out_dtype(self) -> str:
        return self.variant.out_dtype or self.dtype

    @property
    def row_lengths(self) -> tuple[int, int, int]:
        """Elements along the contiguous side of A, B and C."""
        m, n, k, _, layout = self[:5]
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


def alignment_of(byte_count: int) -> int:
    """The largest power of two, up to 16, that divides `byte_count`."""
    byte_count |= FULL_ALIGNMENT
    return byte_count & -byte_count


def dtype_name(dtype: Any) -> str:
    """torch's name for a dtype that is given by name or as a torch dtype."""
    name = str(dtype).removeprefix("torch.")
    if name not in ITEM_BYTES:
        raise InputError(f"unknown dtype {dtype!r}: use one of {', '.join(ITEM_BYTES)}")
    return name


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


# Plain float32 does not run on the matrix units. The 16-bit rate over its, by compute capability.
_PLAIN_FLOAT32_SLOWDOWN = {80: 16, 86: 4, 89: 4, 90: 16, 100: 32, 103: 32, 120: 4}


class Gpu(NamedTuple):
    """A card, as far as legality and the roofline need to know it."""

    name: str
    capability: int  # 90 for compute capability 9.0; 0 for another maker's card
    sms: int
    shared_bytes: int  # the most that one block may ask for
    l2_bytes: int
    memory_bytes: int
    bandwidth_gbs: float
    tflops: float  # dense, on 16-bit inputs

    def roofline_us(self, problem: Problem) -> float:
        """The time that the card's peak rates allow."""
        slowdown = ITEM_BYTES[problem.dtype] / 2
        if slowdown > 1 and not problem.variant.tf32:
            slowdown = _PLAIN_FLOAT32_SLOWDOWN.get(self.capability, 8)
        arithmetic = problem.flops * slowdown / (self.tflops * 1e6)
        return max(arithmetic, problem.bytes_moved / (self.bandwidth_gbs * 1e3))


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


QUANTITY_POSITIONS = {name: position for position, name in enumerate(Quantities._fields)}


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


def form_of(problem: Problem) -> tuple[int, ...]:
    """The fields of `Form`, in a plain tuple because that unpacks faster."""
    _, _, _, _, layout, dtype, bias, alignment, variant = problem
    scale, out_dtype, fast_accum, tf32, preshuffled = variant
    return (
        int(layout[0] == "r"), int(layout[1] == "r"),
        _DTYPE_CODES[dtype], ITEM_BYTES[dtype], ITEM_BYTES[out_dtype or dtype],
        int(bias), *(alignment or (0, 0, 0)),
        SCALES.index(scale), int(fast_accum), int(tf32), int(preshuffled),
    )  # fmt: skip


# The exports copy and translate this function, so it keeps to the subset of Python that
# gemmpick.selector.features describes.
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


def quantities(problem: Problem) -> Quantities:
    return Quantities._make(quantity_values(*problem[:4], form_of(problem)))


class Legality(NamedTuple):
    """When an instance can run, as plain data. The default admits everything."""

    kinds: tuple[tuple[str, str], ...] | None = None  # (layout, dtype) pairs; None: any
    bounds: tuple[tuple[str, int, int], ...] = ()  # (quantity, least, most), both included
    capability: int = 0  # the least
    shared_bytes: int = 0

    def admits(self, problem: Problem, numbers: Quantities | None = None) -> bool:
        """Pass `quantities(problem)` as `numbers` when asking many instances."""
        if self.kinds is not None and (problem.layout, problem.dtype) not in self.kinds:
            return False
        numbers = numbers or quantities(problem)
        return all(least <= getattr(numbers, name) <= most for name, least, most in self.bounds)

    def fits(self, gpu: Gpu) -> bool:
        return gpu.capability >= self.capability and gpu.shared_bytes >= self.shared_bytes


class Instance(NamedTuple):
    """One kernel: a family plus named parameters."""

    name: str
    family: str
    settings: tuple[tuple[str, Param], ...] = ()  # `params`, in a hashable form
    legality: Legality = Legality()

    @property
    def params(self) -> dict[str, Any]:
        return dict(self.settings)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"Instance({self.name!r})"

    # Identity leaves legality out: a selector may narrow it to what was timed.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Instance) and self[:3] == other[:3]

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.name)

    def to_json(self) -> dict[str, Any]:
        identity = {"name": self.name, "family": self.family, "params": self.params}
        return identity | {"legality": self.legality._asdict()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Instance":
        """Raises KeyError, TypeError or ValueError on anything that `to_json` did not write."""
        kinds, bounds, capability, shared_bytes = (data["legality"][f] for f in Legality._fields)
        bounds = tuple([(name, int(least), int(most)) for name, least, most in bounds])
        if unknown := [name for name, _, _ in bounds if name not in QUANTITY_POSITIONS]:
            raise ValueError(f"a bound on the unknown quantity {unknown[0]!r}")
        legality = Legality(
            None if kinds is None else tuple([(str(a), str(b)) for a, b in kinds]),
            bounds,
            int(capability),
            int(shared_bytes),
        )
        settings = tuple(dict(data["params"]).items())
        return cls(str(data["name"]), str(data["family"]), settings, legality)


VENDOR = Instance("torch", VENDOR_FAMILY)
