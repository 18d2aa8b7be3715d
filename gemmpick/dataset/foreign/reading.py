"""Recognising each file by its content, and handing it to the reader of its format."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any

from gemmpick.core.errors import InputError
from gemmpick.dataset import parquet
from gemmpick.dataset.content import Dataset
from gemmpick.dataset.foreign import cards, requirements
from gemmpick.dataset.foreign.ckprofiler import CkProfilerOutput
from gemmpick.dataset.foreign.cutlass import CutlassReport
from gemmpick.dataset.foreign.table import TimingsTable, missing_column
from gemmpick.dataset.foreign.timings import MAX_TIMINGS, TimingsBuilder
from gemmpick.dataset.foreign.tuner_caches import is_cache, read_cache
from gemmpick.workloads import text, tunableop
from gemmpick.workloads.cutlass import is_report
from gemmpick.workloads.key_table import KEY_PREFIX
from gemmpick.workloads.notes import FileNotes
from gemmpick.workloads.numerals import as_ascii, unambiguous
from gemmpick.workloads.record import Skipped
from gemmpick.workloads.spreadsheet import Row, TableHeader, find_table, without_formula_escape

MAX_LINES = 2 * MAX_TIMINGS

_FORMATS = (
    "gemmpick datasets, tables with the columns m, n, k (or key_*), instance and time_us, CUTLASS "
    "profiler reports, aiter's tuned tables, TunableOp's results, ckProfiler's output, and the "
    "caches of Kernel Tuner and triton-dejavu"
)
_TABLES = (
    ("m", "n", "k"),
    (f"{KEY_PREFIX}*", "time*"),
    (f"{KEY_PREFIX}*", "instance"),
    (requirements.COLUMN, "instance"),
)
_REMEMBERED_SPELLINGS = 100_000
_PARQUET_BATCH = 4096


def read_timings(paths: Sequence[Path], gpu: str | None = None, sms: int | None = None) -> Dataset:
    """Repeats within a file give their median, and a later file's timing replaces an earlier's.

    Where the rows name several cards, `gpu` and `sms` choose one.
    """
    source = ", ".join(map(str, paths))
    timings, notes = _read(paths)
    if len(timings.cards) > 1:
        with text.errors_naming(source):
            card = cards.choose_card(timings.cards, gpu, sms)
        others = timings.cards.total() - timings.cards[card]
        warnings.warn(f"{source}: left out {others:,} timings of other cards", stacklevel=2)
        timings, notes = _read(paths, card)
    for each in notes:
        for note in each.texts():
            warnings.warn(f"{each.path}: {note}", stacklevel=2)
    return timings.dataset(source)


def _read(
    paths: Sequence[Path], card: cards.TimedCard | None = None
) -> tuple[TimingsBuilder, list[FileNotes]]:
    timings, notes = TimingsBuilder(card), [FileNotes(path) for path in paths]
    for each in notes:
        _FileReader(timings, each).read()
        timings.file += 1
    return timings, notes


class _FileReader:
    def __init__(self, timings: TimingsBuilder, notes: FileNotes) -> None:
        self._timings, self._notes = timings, notes
        self._profiler = CkProfilerOutput(timings, notes)
        self._has_table = self._has_content = False
        self._cause = ""  # why the file may give no timings

    def read(self) -> None:
        before = len(self._timings)
        if parquet.is_parquet(self._notes.path):
            with parquet.opened(self._notes.path) as file, text.errors_naming(self._notes.path):
                header = TableHeader(file.schema_arrow.names, ",")
                self._read_table(header, _parquet_rows(file, header))
        else:
            with text.open_bytes(self._notes.path) as stream:
                if is_cache(stream.peek(text.HEAD_BYTES)):
                    read_cache(text.numbered_lines(stream), self._timings)
                else:
                    self._read_text(text.numbered_lines(stream))
        if not (len(self._timings) > before or self._has_content or self._timings.card):
            cause = "; ".join(self._notes.skipped()) or self._cause or "the file is empty"
            raise InputError(
                f"{self._notes.path}: no timings found: {cause}. Known formats: {_FORMATS}"
            )

    def _read_text(self, lines: Iterator[text.Line]) -> None:
        lines = self._read_tool_lines(lines)
        while table := find_table(lines, *_TABLES):
            if requirements.is_their_table(table.header):
                self._has_table = self._has_content = True
                for row in table.every_row():
                    name = without_formula_escape(row.text("instance"))
                    self._timings.requirements.add(name, row, self._notes.path)
            else:
                self._read_table(table.header, table.rows(self._notes.skip_other_line))
        if not self._has_table:
            self._profiler.finish()
            if self._profiler.has_summaries:
                self._cause = "there are 'Best Perf' lines, but no 'Perf:' line for each instance"

    def _read_tool_lines(self, lines: Iterator[text.Line]) -> Iterator[text.Line]:
        """Until a table begins, any line may be the profiler's or TunableOp's."""
        for number, line in lines:
            text.check_limit(number, MAX_LINES, "lines")
            if not self._has_table and line.strip():
                self._cause = self._cause or "no line names the columns m, n and k"
                self._profiler.read(number, as_ascii(line))
                if "TunableOp_" in line:
                    self._read_winners(number, as_ascii(line))
            yield number, line

    def _read_winners(self, number: int, line: str) -> None:
        """The rows of TunableOp's untuned files have none."""
        timings, notes = self._timings, self._notes
        for solution, record in tunableop.solutions(line):
            try:
                if isinstance(record, Skipped):
                    raise record
                if record.time_us is not None:
                    self._has_content = True
                    problem = timings.problem(notes.problem_with_defaults(record.gemm))
                    if timings.add_winner(problem, timings.kernel(solution, {}), record.time_us):
                        notes.add("where a problem was tuned again, the last winner is used")
            except Skipped as skipped:
                notes.skip(number, skipped)

    def _read_table(self, header: TableHeader, rows: Iterator[Row]) -> None:
        missing = "" if is_report(header) else missing_column(header)
        self._cause = missing or "the table has no rows"
        if not missing:
            self._has_table = True
            for later_header, rows_under_it in groupby(rows, attrgetter("header")):
                self._read_timings(later_header, rows_under_it)
            self._timings.values.check()

    def _read_timings(self, header: TableHeader, rows: Iterator[Row]) -> None:
        """Problems and kernels recur, so each spelling of one is read once."""
        timings, notes = self._timings, self._notes
        table = (
            CutlassReport(notes)
            if is_report(header)
            else TimingsTable(header, notes, timings.values)
        )
        problem_cells = _cells_of(header, table.problem_columns)
        kernel_cells = _cells_of(header, (*table.kernel_columns, requirements.COLUMN))
        problems: dict[object, int] = {}
        kernels: dict[object, int] = {}
        names_cards = any(column in header for column in cards.COLUMNS)
        for row in rows:
            row.cells += [""] * (len(header.names) - len(row.cells))
            card = cards.card_of(row) if names_cards else None
            if card and timings.card not in (None, card):
                continue
            problem, kernel = problem_cells(row.cells), kernel_cells(row.cells)
            try:
                if problem not in problems:
                    if len(problems) >= _REMEMBERED_SPELLINGS:
                        problems.clear()
                    problems[problem] = timings.problem(*table.problem(row))
                if kernel not in kernels:
                    name, params = table.kernel(row)
                    kernels[kernel] = timings.kernel(name, params)
                    timings.requirements.add(name, row, notes.path)
                timings.add(problems[problem], kernels[kernel], *table.timing(row))
                if card:
                    timings.cards[card] += 1
            except Skipped as skipped:
                notes.skip(row.line, skipped)
        if isinstance(table, TimingsTable):
            table.finish()


def _parquet_rows(file: Any, header: TableHeader) -> Iterator[Row]:
    """As text, so that a table means the same in either form."""
    groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    text.check_limit(file.metadata.num_rows, MAX_TIMINGS, "timings")
    text.check_size(sum(group.total_byte_size for group in groups), text.MAX_FILE_BYTES)
    columns = ([each.to_pylist() for each in batch] for batch in file.iter_batches(_PARQUET_BATCH))
    for line, cells in enumerate((row for each in columns for row in zip(*each, strict=True)), 1):
        yield Row(header, ["" if cell is None else unambiguous(cell) for cell in cells], line)


def _cells_of(header: TableHeader, columns: Sequence[str]) -> itemgetter:
    return itemgetter(*[at for at, name in enumerate(header.names) if name in columns] or [0])
