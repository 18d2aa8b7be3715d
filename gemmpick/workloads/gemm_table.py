"""Plain tables, aiter's tables, and tables in BLAS terms."""

from collections.abc import Iterator

from gemmpick.core.errors import InputError
from gemmpick.core.problem import LAYOUTS, MAX_SIZE, SCALES
from gemmpick.workloads import aiter, blas_options
from gemmpick.workloads.record import (
    UNREAD_TIME,
    FileGemm,
    Operand,
    Record,
    blas_order,
    known_dtype,
    row_major,
)
from gemmpick.workloads.spreadsheet import Row, TableHeader

# `workloads --csv` has one row a problem. Where that ran in several forms, each of these cells
# lists one value a form.
FORM_COLUMNS = (
    "lda", "ldb", "ldc", "scale", "out_dtype", "fast_accum", "tf32", "preshuffled", "form_counts",
)  # fmt: skip
FORM_SEPARATOR = "|"

_NAMES = {
    "batch": ("batch", "b", "batch_count"),
    "dtype": ("dtype", "q_dtype_w", "b_type", "a_type"),
    "bias": ("bias", "bias_vector"),
    "out_dtype": ("out_dtype", "outdtype", "d_type", "c_type"),
    "preshuffled": ("preshuffled", "bpreshuffle"),
    "trans_a": ("transa", "a_t", "trans_a", "transposea"),
    "trans_b": ("transb", "b_t", "trans_b", "transposeb"),
    "ldc": ("ldd", "ldc"),
    "count": ("count", "call_count"),
}
MICROSECONDS = {"time_us": 1.0, "us": 1.0, "time_ms": 1e3, "ms": 1e3}
_KNOWN = {
    *("", "m", "n", "k", "layout", "source", "commented", *FORM_COLUMNS, *MICROSECONDS),
    *(name for names in _NAMES.values() for name in names),
}


class GemmTable:
    """Reads the rows under one header."""

    def __init__(self, header: TableHeader, file_name: str = "") -> None:
        self.header = header
        self._name = {field: header.first_of(*names) for field, names in _NAMES.items()}
        self.count, self._time = self._name["count"], header.first_of(*MICROSECONDS)
        self._aiter_name = aiter.table_name(file_name)  # many of its tables say no more of types
        self.is_aiter = bool(self._aiter_name) or any(
            name in header for name in aiter.TABLE_COLUMNS
        )
        self._is_blas = self._name["trans_a"] in header or self._name["trans_b"] in header
        self._options = [name for name in blas_options.OPTIONS if self._is_blas and name in header]

    @property
    def unread_columns(self) -> list[str]:
        known = _KNOWN.union(self._options)
        return [] if self.is_aiter else [name for name in self.header.names if name not in known]

    def gemm(self, row: Row) -> FileGemm:
        """Raises `Skipped` for a type or a variant that we have no name for."""
        name = self._name
        sizes = _size(row, "m"), _size(row, "n"), _size(row, "k"), _size(row, name["batch"], 1)
        orders = self._orders(row)
        dtype = row.text(name["dtype"]) or row.text("q_dtype_w")
        gemm = row_major(
            sizes,
            Operand(row.text("a_type") or dtype, orders[0], _leading(row, "lda")),
            Operand(row.text("b_type") or dtype, orders[1], _leading(row, "ldb")),
            Operand(row.text(name["out_dtype"]), orders[2], _leading(row, name["ldc"])),
        )
        if row.text("out_dtype") and not known_dtype(row.text("out_dtype")):
            raise row.error("out_dtype", "which is not a type that gemmpick knows")
        if (scale := row.text("scale").lower()) and scale not in SCALES:
            raise row.error("scale", f"but must be one of {', '.join(SCALES)}")
        gemm = gemm._replace(
            bias=row.boolean(name["bias"]),
            scale=scale or None,
            fast_accum=row.boolean("fast_accum"),
            tf32=gemm.tf32 or row.boolean("tf32"),
            preshuffled=row.boolean(name["preshuffled"]),
        )
        if self._options:
            cells = {name: row.text(name).removesuffix(".0") for name in self._options}
            given = {name: text for name, text in cells.items() if text}
            gemm = blas_options.with_options(gemm, given)
        if self.is_aiter:
            named = aiter.with_name(gemm, f"{self._aiter_name} {row.text('kernelname')}")
            is_stated = row.text(name["preshuffled"])
            gemm = named._replace(preshuffled=gemm.preshuffled) if is_stated else named
        return gemm

    def records(self, row: Row) -> list[Record]:
        count = row.integer(self.count, 1)
        try:
            time_us, remark = (row.number(self._time) or 0) * MICROSECONDS[self._time], ""
        except InputError:  # such as "n/a": a run that failed still names a problem
            time_us, remark = 0, UNREAD_TIME
        details = time_us or None, row.boolean("commented")
        return [
            Record(self.gemm(form)._replace(remark=remark), repeats, *details)
            for form, repeats in _forms(row, count)
        ]

    def _orders(self, row: Row) -> str:
        """Of A, B and the output."""
        if self._is_blas:
            a, b = (_transpose(row, self._name[field]) for field in ("trans_a", "trans_b"))
            return blas_order(a) + blas_order(b) + "c"
        layout = row.text("layout").lower()
        if layout and layout not in LAYOUTS:
            advice = f"must be one of {', '.join(LAYOUTS)} (A then B; r is row-major)"
            if set(layout) <= {"n", "t"}:
                raise row.error(
                    "layout",
                    f"which tools read in different ways. It {advice}. "
                    "For BLAS's meaning, use the columns transA and transB",
                )
            raise row.error("layout", f"but {advice}")
        return (layout or ("rc" if self.is_aiter else "??")) + "r"


def _size(row: Row, name: str, default: int | None = None) -> int:
    if (size := row.integer(name, default)) > MAX_SIZE:
        raise row.error(name, "but must be at most 2**40")
    return size


def _leading(row: Row, name: str) -> int | None:
    return row.integer(name, 0, least=-1) or None


def _transpose(row: Row, name: str) -> str:
    letter = row.text(name).upper()
    return letter if letter in ("N", "T", "C") else "T" if row.boolean(name) else "N"


def _forms(row: Row, count: int) -> Iterator[tuple[Row, int]]:
    """Each form as a row of its own, with its repeats."""
    if not row.text("form_counts"):
        yield row, count
        return
    total = row.text("form_counts").count(FORM_SEPARATOR) + 1
    forms = [Row(row.header, list(row.cells), row.line) for _ in range(total)]
    for name in FORM_COLUMNS:
        values = row.text(name).split(FORM_SEPARATOR)
        if len(values) not in (1, total):
            raise row.error(name, f"but form_counts lists {total} forms")
        if len(values) > 1:
            for form, value in zip(forms, values, strict=True):
                form.cells[row.header.positions[name]] = value
    repeats = [form.integer("form_counts") for form in forms]
    if sum(repeats) != count:
        raise row.error("form_counts", f"which does not add up to the count, {count}")
    yield from zip(forms, repeats, strict=True)
