"""Reading files of any known format, recognised line by line, into one workload."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from gemmpick.problem import InputError, Problem
from gemmpick.workloads import cutlass
from gemmpick.workloads.logs import LogReader, rejoined
from gemmpick.workloads.record import Gemm, Leading, Record, Skipped, Skips
from gemmpick.workloads.spreadsheet import Row, Table, column_name, find_table
from gemmpick.workloads.table import PlainTable
from gemmpick.workloads.text import Line, open_lines, quoted
from gemmpick.workloads.workload import Form, Workload

MAX_FORMS = 1_000_000  # distinct problems in one workload

_FORMATS = (
    "TunableOp results and untuned files, ckProfiler and CUTLASS profiler commands, CUTLASS "
    "reports, hipblaslt-bench and rocblas-bench lines, cuBLASLt and aiter logs, 'M: N: K:' "
    "logs, and tables with the columns m, n and k"
)
_RECENT_GEMMS = 20_000
_HEAD_LINES = 50


def read_workload(
    paths: Sequence[Path], *, layout: str = "rc", dtype: str = "bfloat16"
) -> Workload:
    """`layout` and `dtype` fill in what a file does not say. Each file must hold a GEMM."""
    defaults = Problem.checked(1, 1, 1, layout=layout, dtype=dtype)
    forms: dict[tuple[Problem, Leading], Form] = {}
    notes = []
    for path in map(Path, paths):
        with open_lines(path) as lines:
            notes += _FileReader(path, defaults, forms).read(lines)
    order = {path: place for place, path in enumerate(dict.fromkeys(map(Path, paths)))}
    return Workload(sorted(forms.values(), key=lambda form: (order[form.path], form.line)), notes)


class _FileReader:
    """Adds one file's records to `forms`."""

    def __init__(
        self, path: Path, defaults: Problem, forms: dict[tuple[Problem, Leading], Form]
    ) -> None:
        self._path, self._defaults, self._forms = path, defaults, forms
        self._recent: dict[Gemm, tuple[Form, list[str]]] = {}
        self._table: Table | None = None
        self._plain: PlainTable | None = None
        self._head: list[str] = []
        self._found = False
        self._remarks: Counter[str] = Counter()
        self._skips = Skips()
        self._unread_columns: dict[str, None] = {}

    def read(self, lines: Iterator[Line]) -> list[str]:
        """Returns the notes."""
        self._table = find_table(self._unclaimed(lines))
        for row in self._table.rows(self._skips.add_stray) if self._table else ():
            try:
                for record in self._row_records(row):
                    self._add(row.line, record)
            except Skipped as skipped:
                self._add(row.line, skipped)
        skips = self._skips.notes()
        if not self._found:
            causes = skips or ["the table has no rows" if self._table else _diagnosis(self._head)]
            cause = "; ".join(filter(None, causes))
            raise InputError(f"no GEMM found{cause and ': '}{cause}. Known formats: {_FORMATS}")
        remarks = [f"{text} ({count:,} of the records)" for text, count in self._remarks.items()]
        if self._unread_columns:
            remarks.append(f"columns not read: {', '.join(map(quoted, self._unread_columns))}")
        return [f"{self._path}: {note}" for note in (*skips, *remarks)]

    def _unclaimed(self, lines: Iterator[Line]) -> Iterator[Line]:
        """Read the lines that are commands or log records, and pass on the rest."""
        logs = LogReader()
        for number, text in rejoined(lines):
            if number <= _HEAD_LINES:
                self._head.append(text[:1000])
            # A table's row stays a row, even if one of its cells quotes a command.
            claimed = False
            if logs.may_read(text) and not (self._table and self._table.holds(text)):
                claimed = logs.claims_header(text)
                for found in logs.records(number, text):
                    self._add(number, found)
                    claimed = True
            if not claimed:
                yield number, text
        for number, records in logs.postponed:
            for found in records:
                self._add(number, found)

    def _row_records(self, row: Row) -> Iterator[Record]:
        if cutlass.is_report(row.header):
            yield cutlass.report_record(row)
            return
        if not self._plain or self._plain.header is not row.header:
            self._plain = PlainTable(row.header, self._path.name)
            self._unread_columns |= dict.fromkeys(self._plain.unread_columns)
        yield from self._plain.records(row)

    def _add(self, line: int, found: Record | Skipped) -> None:
        if isinstance(found, Skipped):
            self._skips.add(line, found)
            return
        gemm, repeats, time_us, commented = found
        try:
            form, remarks = self._recent.get(gemm) or self._form(gemm, line)
        except Skipped as skipped:
            if repeats:
                self._add(line, skipped)
            return
        if line < form.line and form.path is self._path:  # from a postponed range
            form.line = line
            self._forms[form.problem, form.leading] = self._forms.pop((form.problem, form.leading))
        if time_us and 0 < time_us < (form.time_us or math.inf):
            form.time_us = time_us
        if repeats:
            self._found = True
            form.count += repeats
            form.commented &= commented
            for remark in remarks:
                self._remarks[remark] += 1
            if commented:
                self._remarks["commented-out commands are read too"] += 1

    def _form(self, gemm: Gemm, line: int) -> tuple[Form, list[str]]:
        problem, leading, remarks = gemm.resolved(self._defaults.layout, self._defaults.dtype)
        form = self._forms.setdefault((problem, leading), Form(problem, leading, self._path, line))
        if len(self._forms) > MAX_FORMS:
            raise InputError(f"the workload is over the limit of {MAX_FORMS:,} distinct problems")
        if len(self._recent) >= _RECENT_GEMMS:
            self._recent.clear()
        self._recent[gemm] = form, remarks
        return form, remarks


def _diagnosis(head: list[str]) -> str:
    """Why the top of a file may look like a workload without being one."""
    if not "".join(head).strip():
        return "the file is empty"
    for text in head:
        if "tensor_layout::" in text or "block_m" in text:
            return "this lists kernel instances, which `gemmpick instances` reads"
        cells = [column_name(cell) for cell in re.split(r"[,;\t|]", text)]
        missing = [size for size in "mnk" if size not in cells]
        if missing == ["m"] and "batch_size" in cells:
            return "there is no column m; if batch_size is m, rename it"
        if len(missing) == 1:
            return f"there is no column {missing[0]}"
    if any(re.match(r"\s*\d+(?:[,;\sx]+\d+){2}", text) for text in head):
        return "no header names m, n and k, and tools differ on their order, so add one"
    return ""
