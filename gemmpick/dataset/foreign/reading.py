"""Recognising each file by its content, and handing it to the reader of its format."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any

from gemmpick.core.errors import InputError
from gemmpick.dataset import parquet
from gemmpick.dataset.content import Dataset
from gemmpick.dataset.foreign import cards
from gemmpick.dataset.foreign.ckprofiler import CkProfilerOutput
from gemmpick.dataset.foreign.cutlass import CutlassReport
from gemmpick.dataset.foreign.table import (
    KeyedTable,
    TimingsTable,
    is_keyed,
    missing_column,
)
from gemmpick.dataset.foreign.timings import MAX_TIMINGS, TimingsBuilder
from gemmpick.dataset.foreign.tuner_caches import is_cache, read_cache
from gemmpick.workloads import tunableop
from gemmpick.workloads.cutlass import is_report
from gemmpick.workloads.key_table import KEY_PREFIX
from gemmpick.workloads.notes import FileNotes
from gemmpick.workloads.numerals import as_ascii
from gemmpick.workloads.record import Skipped
from gemmpick.workloads.spreadsheet import Row, TableHeader, find_table
from gemmpick.workloads.text import MAX_FILE_BYTES, Line, open_lines

MAX_LINES = 2 * MAX_TIMINGS

_FORMATS = (
    "gemmpick datasets, tables with the columns m, n, k (or key_*), instance and time_us, CUTLASS "
    "profiler reports, aiter's tuned tables, TunableOp's results, ckProfiler's output, and the "
    "caches of Kernel Tuner and triton-dejavu"
)
_REMEMBERED_SPELLINGS = 100_000
_PARQUET_BATCH = 4096


def read_timings(paths: Sequence[Path], gpu: str | None = None, sms: int | None = None) -> Dataset:
    """The files are pooled, so that repeats in different ones count towards one median.

    Where the rows name several cards, `gpu` and `sms` choose one.
    """
    source = ", ".join(map(str, paths))
    timings, notes = _read(paths)
    if len(timings.cards) > 1:
        try:
            card = cards.choose_card(timings.cards, gpu, sms)
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
        others = timings.cards.total() - timings.cards[card]
        warnings.warn(f"{source}: left out {others:,} timings of other cards", stacklevel=2)
        timings, notes = _read(paths, card)
    for each in notes:
        for text in each.texts():
            warnings.warn(f"{each.path}: {text}", stacklevel=2)
    return timings.dataset(source)


def _read(
    paths: Sequence[Path], card: cards.TimedCard | None = None
) -> tuple[TimingsBuilder, list[FileNotes]]:
    timings, notes = TimingsBuilder(card), [FileNotes(path) for path in paths]
    for path, each in zip(paths, notes, strict=True):
        if parquet.is_parquet(path):
            _read_parquet(path, timings, each)
        elif is_cache(path):
            read_cache(path, timings)
        else:
            _read_text(path, timings, each)
    return timings, notes


def _read_text(path: Path, timings: TimingsBuilder, notes: FileNotes) -> None:
    before, has_winners = len(timings), False
    profiler: CkProfilerOutput | None = CkProfilerOutput(timings, notes)
    cause = "the file is empty"

    def read_tool_lines(lines: Iterator[Line]) -> Iterator[Line]:
        """Until a table begins, any line may be the profiler's or TunableOp's."""
        nonlocal cause, has_winners
        for number, text in lines:
            if number > MAX_LINES:
                raise InputError(f"more than the limit of {MAX_LINES:,} lines")
            if profiler and text.strip():
                profiler.read(number, as_ascii(text))
                if "TunableOp_" in text:
                    has_winners |= _read_tunableop(number, as_ascii(text), timings, notes)
                if cause == "the file is empty":
                    cause = "no line names the columns m, n and k"
            yield number, text

    with open_lines(path) as numbered:
        lines = read_tool_lines(numbered)
        while table := find_table(lines, or_prefix=KEY_PREFIX):
            cause = "" if is_report(table.header) else missing_column(table.header)
            if not cause:
                profiler, cause = None, "the table has no rows"
                _read_rows(table.rows(notes.skip_other_line), timings, notes)
        if profiler:
            profiler.finish()
            if profiler.has_summaries:
                cause = "there are 'Best Perf' lines, but no 'Perf:' line for each instance"
        if len(timings) == before and not (timings.card or has_winners):
            raise _nothing_found(notes, cause)


def _read_tunableop(number: int, line: str, timings: TimingsBuilder, notes: FileNotes) -> bool:
    """Whether the line has a winning solution. An untuned file's rows have none."""
    found = False
    for solution, record in tunableop.solutions(line):
        try:
            if isinstance(record, Skipped):
                raise record
            if record.time_us is not None:
                found, problem = True, timings.problem(notes.problem_with_defaults(record.gemm))
                if timings.add_winner(problem, timings.kernel(solution, {}), record.time_us):
                    notes.add("where a problem was tuned more than once, the last winner is used")
        except Skipped as skipped:
            notes.skip(number, skipped)
    return found


def _read_parquet(path: Path, timings: TimingsBuilder, notes: FileNotes) -> None:
    before = len(timings)
    with parquet.opened(path) as file:
        try:
            header = TableHeader(file.schema_arrow.names, ",")
            cause = "" if is_report(header) else missing_column(header)
            if not cause:
                _read_rows(_parquet_rows(file, header), timings, notes)
            if len(timings) == before and not timings.card:
                raise _nothing_found(notes, cause or "the table has no rows")
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def _parquet_rows(file: Any, header: TableHeader) -> Iterator[Row]:
    """As text, so that a table means the same in either form."""
    groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    if file.metadata.num_rows > MAX_TIMINGS:
        raise InputError(f"more than the limit of {MAX_TIMINGS:,} timings")
    if sum(group.total_byte_size for group in groups) > MAX_FILE_BYTES:
        raise InputError(f"the table is over the limit of {MAX_FILE_BYTES / 2**30:g} GiB")
    columns = ([each.to_pylist() for each in batch] for batch in file.iter_batches(_PARQUET_BATCH))
    for line, cells in enumerate((row for each in columns for row in zip(*each, strict=True)), 1):
        yield Row(header, ["" if cell is None else str(cell) for cell in cells], line)


def _nothing_found(notes: FileNotes, cause: str) -> InputError:
    cause = "; ".join(notes.skipped()) or cause
    return InputError(f"no timings found: {cause}. Known formats: {_FORMATS}")


def _read_rows(rows: Iterable[Row], timings: TimingsBuilder, notes: FileNotes) -> None:
    for header, rows_under_it in groupby(rows, attrgetter("header")):
        table = _TableReader(header, timings, notes)
        for row in rows_under_it:
            try:
                table.add(row)
            except Skipped as skipped:
                notes.skip(row.line, skipped)
        if isinstance(table.reader, TimingsTable):
            table.reader.note_ambiguous_time()


class _TableReader:
    """The rows under one header. Problems and kernels recur, so each spelling is read once."""

    def __init__(self, header: TableHeader, timings: TimingsBuilder, notes: FileNotes) -> None:
        table = KeyedTable if is_keyed(header) else TimingsTable
        self.reader = CutlassReport(notes) if is_report(header) else table(header, notes)
        self._timings = timings
        self._problem_cells = _cells_of(header, self.reader.problem_columns)
        self._kernel_cells = _cells_of(header, self.reader.kernel_columns)
        self._names_cards = any(column in header for column in cards.COLUMNS)
        self._problems: dict[object, int] = {}
        self._kernels: dict[object, int] = {}

    def add(self, row: Row) -> None:
        row.cells += [""] * (len(row.header.names) - len(row.cells))
        card = cards.card_of(row) if self._names_cards else None
        if card and any(card) and self._timings.card not in (None, card):
            return
        problem, kernel = self._problem_cells(row.cells), self._kernel_cells(row.cells)
        if problem not in self._problems:
            if len(self._problems) >= _REMEMBERED_SPELLINGS:
                self._problems.clear()
            self._problems[problem] = self._timings.problem(*self.reader.problem(row))
        if kernel not in self._kernels:
            self._kernels[kernel] = self._timings.kernel(*self.reader.kernel(row))
        self._timings.add(self._problems[problem], self._kernels[kernel], *self.reader.timing(row))
        if card and any(card):
            self._timings.cards[card] += 1


def _cells_of(header: TableHeader, columns: Sequence[str]) -> itemgetter:
    return itemgetter(*[at for at, name in enumerate(header.names) if name in columns] or [0])
