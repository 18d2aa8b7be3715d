"""ROCm/aiter's log lines, and what the names of its kernels and tables say about a GEMM."""

import re
from collections.abc import Iterator
from functools import lru_cache

from gemmpick.workloads.record import (
    BLOCK_SCALES,
    UNKNOWN_TYPE,
    FileGemm,
    Operand,
    Record,
    Skipped,
    record_from,
    row_major,
)

TABLE_COLUMNS = ("outdtype", "q_dtype_w", "cu_num", "gfx")  # any of these marks a table as aiter's
LOG_KEYWORD = "shape is "

_SIZES = re.compile(r"(?:B:(\d{1,18}), )?M:(\d{1,18}), N:(\d{1,18}), K:(\d{1,18})(?!\d)")
_SETTING = re.compile(r"\b(dtype|q_dtype_w|otype|bias|bpreshuffle)(?:[=:]| is )'?([\w.]+)")
# A table's name without its folder, or a kernel's.
_NAME = re.compile(r"(?<![\w.-])[\w.-]++(?<=\.csv)|(?<=kernel name is )\w+")
_TABLE_NAME = re.compile(r"a\d{1,2}w\d_\w*tuned_\w*gemm")
_NARROW = re.compile(r"a\d{1,2}w[46]|f4gemm")
_BLOCK_SCALED = re.compile(r"blockscale|mxscale")


def log_records(line: str) -> Iterator[Record | Skipped]:
    """`shape is M:16, N:2688, K:4096 dtype=...`, printed when aiter looks a shape up."""
    for message in line.split(LOG_KEYWORD)[1:]:
        if sizes := _SIZES.match(message):
            batch, m, n, k = map(int, sizes.groups("1"))
            yield record_from(_logged_gemm, (m, n, k, batch), message[sizes.end() :][:2000])


def table_name(file_name: str) -> str:
    """The part of a file's name that says which of aiter's quantised GEMMs it lists, if any."""
    return found[0] if (found := _TABLE_NAME.search(file_name)) else ""


def with_name(gemm: FileGemm, name: str) -> FileGemm:
    """`gemm` as run by the kernel, or listed in the table, of this name."""
    words = name.lower()
    if _NARROW.search(words):
        raise Skipped(UNKNOWN_TYPE, name.strip())
    if _BLOCK_SCALED.search(words):
        raise Skipped(BLOCK_SCALES, name.strip())
    return gemm._replace(
        dtype=gemm.dtype or ("bfloat16" if words.lstrip().startswith("bf16_") else None),
        byte_inputs="a8w8" in words,
        preshuffled=gemm.preshuffled or "bpreshuf" in words,  # also spelled "bpreshuflle"
    )


@lru_cache(maxsize=4096)
def _logged_gemm(sizes: tuple[int, int, int, int], rest: str) -> FileGemm:
    settings = dict(_SETTING.findall(rest))
    dtype = settings.get("dtype") or settings.get("q_dtype_w", "")
    out = Operand(settings.get("otype", ""), "r")
    gemm = row_major(sizes, Operand(dtype, "r"), Operand(dtype, "c"), out)
    gemm = with_name(gemm, " ".join(_NAME.findall(rest)))
    if "bpreshuffle" in settings:
        gemm = gemm._replace(preshuffled=settings["bpreshuffle"] == "True")
    return gemm._replace(bias=settings.get("bias") == "True")
