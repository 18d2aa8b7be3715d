"""cuBLASLt's and hipBLASLt's trace lines.

No pattern here needs the space between two fields, so a wrapped line can be rejoined wherever it
was broken.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from gemmpick.workloads.record import (
    BLOCK_SCALES,
    FileGemm,
    Operand,
    Record,
    Skipped,
    record_from,
    row_major,
)

LEVEL = re.compile(r"\[(Trace|Api|Info|Hints|Error)\]")

_MAX_CALL_CHARS = 4000
_DESCRIPTOR = re.compile(r"([abcd]|compute)desc=\[([^\[\]]*+)\]", re.IGNORECASE)
_MATRIX = re.compile(
    r"type=(\w{1,40}?)rows=(\d{1,18})cols=(\d{1,18})(?:ld=(\d{1,18}))?", re.IGNORECASE
)
_ORDER = re.compile(r"order=\w{0,12}?ORDER_(ROW|COL\d*)", re.IGNORECASE)
_BATCH = re.compile(r"batch_?count=(\d{1,18})", re.IGNORECASE)
_BIAS = re.compile(r"(?i:epilogue)=[A-Z_]*BIAS")
_BLOCK_MODE = re.compile(r"[ab]ScaleMode=[A-Z_]*?((?:VEC|BLK)\d[\dx]*)")
_TRANSPOSED = "(?:[a-z]+blas_)?(?:op_)?[tc]"
_IGNORED_CHARACTERS = str.maketrans("", "", " \t*`\\")


def is_wrapped(line: str) -> bool:
    """Whether the line ends in the middle of a traced call."""
    start = line.rfind("[Trace]")
    if start < 0 or len(line) - start > _MAX_CALL_CHARS:
        return False
    compute = line.find("computeDesc=[", start)
    is_open = compute < 0 or line.find("]", compute) < 0
    return is_open and "blaslt" in line[max(0, start - 40) : start + 40].lower()


def records(line: str) -> Iterator[Record | Skipped]:
    _, *parts = LEVEL.split(line)
    for level, call in zip(parts[::2], parts[1::2], strict=True):
        if level != "Trace":  # [Api] lines repeat the descriptors
            continue
        call = call[:_MAX_CALL_CHARS].translate(_IGNORED_CHARACTERS)
        found = {name.lower(): fields for name, fields in _DESCRIPTOR.findall(call)}
        if found.keys() >= {"a", "b", "compute"} and (out := found.get("d") or found.get("c")):
            yield record_from(_gemm, found["a"], found["b"], out, found["compute"])
        elif "a" in found:
            yield Skipped("the trace line is cut off")


@lru_cache(maxsize=4096)
def _gemm(a_fields: str, b_fields: str, out_fields: str, compute: str) -> FileGemm:
    a, a_rows, a_cols = _matrix(a_fields)
    b, _, _ = _matrix(b_fields)
    out, m, n = _matrix(out_fields)
    settings = compute.lower()
    k = a_cols
    if re.search(f"transa={_TRANSPOSED}", settings):
        a, k = a.transposed(), a_rows
    if re.search(f"transb={_TRANSPOSED}", settings):
        b = b.transposed()
    batch = max(map(int, _BATCH.findall(f"{a_fields} {b_fields} {out_fields}")), default=1)
    gemm = row_major((m, n, k, batch), a, b, out)
    if block_mode := _BLOCK_MODE.search(compute):
        raise Skipped(BLOCK_SCALES, block_mode[1])
    is_fp8 = (gemm.dtype or "").startswith("float8")
    return gemm._replace(
        bias=bool(_BIAS.search(compute)),
        # The library's default is one scale a tensor, and defaults are not printed.
        scale=("row" if "outer_vec" in settings else "tensor") if is_fp8 else None,
        fast_accum=is_fp8 and "fastaccumulationflag=1" in settings,
        tf32="tf32" in settings or "32xf" in settings,
    )


def _matrix(fields: str) -> tuple[Operand, int, int]:
    """The matrix as stored, with its rows and columns."""
    if not (matrix := _MATRIX.search(fields)):
        raise Skipped("a matrix descriptor is not understood", fields)
    order = found[1].upper() if (found := _ORDER.search(fields)) else "COL"
    if order not in ("ROW", "COL"):
        raise Skipped("the layout is neither row- nor column-major", order)
    operand = Operand(matrix[1], order[0].lower(), int(matrix[4] or 0))
    return operand, int(matrix[2]), int(matrix[3])
