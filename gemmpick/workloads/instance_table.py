"""MIGraphX's table of Composable Kernel instances, and the CSV that lists one."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from gemmpick.core.errors import InputError
from gemmpick.core.key import Param
from gemmpick.core.problem import LAYOUTS
from gemmpick.workloads.record import known_dtype
from gemmpick.workloads.spreadsheet import Row, find_table, without_formula_escape
from gemmpick.workloads.text import numbered_lines, open_bytes, quoted

MAX_TABLE_CHARS = 16 * 2**20

_COPY = (
    "cluster_lengths", "cluster_order", "access_order", "vector_dim",
    "read_width", "write_width", "lds_padding",
)  # fmt: skip
# The template arguments of DeviceGemmMultipleD_Xdl_CShuffle, in order.
_ARGUMENTS = (
    "a_layout", "b_layout", "extra_layouts", "out_layout", "a_type", "b_type",
    "accumulator_type", "shuffle_type", "extra_types", "out_type",
    "a_operation", "b_operation", "out_operation", "padding", "stages",
    "threads", "block_m", "block_n", "block_k", "a_k1", "b_k1",
    "instruction_m", "instruction_n", "repeats_m", "repeats_n",
    *(f"a_{name}" for name in _COPY), *(f"b_{name}" for name in _COPY),
    "shuffle_repeats_m", "shuffle_repeats_n", "out_cluster_lengths", "out_write_width",
)  # fmt: skip
_TILE = ("block_m", "block_n", "block_k")
_ORDERS = {"RowMajor": "r", "ColumnMajor": "c"}
WAVE_THREADS = 64
# A commented-out entry is not compiled, so it must not shift the indices after it.
_TOKEN = r'/\*(?s:.*?)(?:\*/|\Z)|"([^"\n]*+)"|[{}]'
_LINE_COMMENT = r"|//[^\n]*+"
_LEADING_COLUMNS = ("layout", "index", *_TILE, "dtype", "threads", "num_warps")


class TableInstance(NamedTuple):
    layout: str
    dtype: str
    index: int  # type: ignore[assignment]  # its position within its layout
    block_m: int
    block_n: int
    block_k: int
    threads: int
    params: dict[str, Param]  # the other parameters

    @property
    def num_warps(self) -> int:
        """A starting point for Triton: one warp for each of CK's waves."""
        return max(1, self.threads // WAVE_THREADS)


def read_instance_table(path: Path) -> list[TableInstance]:
    """Reads a table of tiles, or the C++ source even if its newlines were lost."""
    with open_bytes(Path(path)) as stream:
        lines = list(numbered_lines(stream, MAX_TABLE_CHARS))
        if table := find_table(iter(lines), _TILE):
            instances = list(_from_rows(table.rows()))
        else:
            instances = list(_from_source("".join(text for _, text in lines)))
        if not instances:
            raise InputError(
                f"no kernel instance found. Known formats: MIGraphX's table of {len(_ARGUMENTS)} "
                "quoted CK template arguments an entry, and tables with the columns layout, "
                "block_m, block_n and block_k"
            )
    return instances


def instance_rows(instances: Sequence[TableInstance]) -> tuple[list[str], list[list[object]]]:
    """A header and rows that `read_instance_table` reads back."""
    others = list(dict.fromkeys(chain.from_iterable(each.params for each in instances)))
    rows = [
        [getattr(each, name) for name in _LEADING_COLUMNS]
        + [each.params.get(name, "") for name in others]
        for each in instances
    ]
    return [*_LEADING_COLUMNS, *others], rows


def _from_source(source: str) -> Iterator[TableInstance]:
    seen: Counter[tuple[str, str]] = Counter()
    for number, strings in enumerate(_entries(source), 1):
        if len(strings) != len(_ARGUMENTS):
            raise InputError(
                f"entry {number} has {len(strings)} arguments where {len(_ARGUMENTS)} are expected"
            )
        params = dict(zip(_ARGUMENTS, map(_param, strings), strict=True))
        a, b, a_type = (
            str(params.pop(name)).rpartition("::")[2] for name in ("a_layout", "b_layout", "a_type")
        )
        if a not in _ORDERS or b not in _ORDERS or not (dtype := known_dtype(a_type)):
            raise InputError(
                f"entry {number}: unknown layout or type in {quoted(f'{a} {b} {a_type}')}"
            )
        sizes = []
        for name in (*_TILE, "threads"):
            if not isinstance(size := params.pop(name), int) or size < 1:
                raise InputError(f"entry {number}: {name} is {quoted(str(size))}, not a size")
            sizes.append(size)
        layout = _ORDERS[a] + _ORDERS[b]
        m, n, k, threads = sizes
        yield TableInstance(layout, dtype, seen[layout, dtype], m, n, k, threads, params)
        seen[layout, dtype] += 1


def _entries(source: str) -> Iterator[list[str]]:
    """The quoted strings of each innermost brace group that starts with a layout."""
    strings: list[str] = []
    # Where newlines were lost, nothing shows where a // comment ended.
    for token in re.finditer(_TOKEN + (_LINE_COMMENT if "\n" in source.strip() else ""), source):
        if token[1] is not None:
            strings.append(token[1])
        elif token[0] in ("{", "}"):
            if strings and "tensor_layout" in strings[0]:
                yield strings
            strings = []
    if strings and "tensor_layout" in strings[0]:
        raise InputError("the last entry is cut off")


def _from_rows(rows: Iterator[Row]) -> Iterator[TableInstance]:
    seen: Counter[tuple[str, str]] = Counter()
    for row in rows:
        if (layout := row.text("layout").lower()) not in LAYOUTS:
            raise row.error("layout", f"but must be one of {', '.join(LAYOUTS)}")
        if not (dtype := known_dtype(row.text("dtype") or "float16")):
            raise row.error("dtype", "which is not a type that gemmpick knows")
        m, n, k = map(row.integer, _TILE)
        threads = row.integer("threads", row.integer("num_warps", 4) * WAVE_THREADS)
        index = row.integer("index", seen[layout, dtype], least=0)
        params = {
            without_formula_escape(name): _param(without_formula_escape(row.text(name)))
            for name in row.header.names
            if name and name not in _LEADING_COLUMNS and row.text(name)
        }
        yield TableInstance(layout, dtype, index, m, n, k, threads, params)
        seen[layout, dtype] += 1


def _param(text: str) -> Param:
    """Only whole numbers are converted, because a template argument such as `true` is C++."""
    return int(whole[1]) if (whole := re.fullmatch(r"(-?\d{1,18})(?:[.,]0{1,2})?", text)) else text
