"""Reading files of any known format, recognised by content, into one workload."""

import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from gemmpick.core.errors import InputError
from gemmpick.core.problem import Problem
from gemmpick.workloads import cutlass, json_files, profiler_trace
from gemmpick.workloads.logs import LogReader, as_ascii, rejoined
from gemmpick.workloads.model_config import TOKENS, ProductKind, TransformerModel, read_model
from gemmpick.workloads.record import Record, Skipped
from gemmpick.workloads.spreadsheet import Row, Table, column_name, find_table
from gemmpick.workloads.table import PlainTable
from gemmpick.workloads.tally import Forms, Tally
from gemmpick.workloads.text import HEAD_BYTES, Line, check_length, lines_of, open_bytes, quoted
from gemmpick.workloads.workload import Workload

_FORMATS = (
    "TunableOp results and untuned files, ckProfiler and CUTLASS profiler commands, CUTLASS "
    "reports, hipblaslt-bench and rocblas-bench lines, cuBLASLt and aiter logs, 'M: N: K:' logs, "
    "tables with the columns m, n and k, Hugging Face configs and PyTorch profiler traces"
)
_HEAD_LINES = 50


def read_workload(
    paths: Sequence[Path],
    *,
    layout: str = "rc",
    dtype: str = "bfloat16",
    tokens: Sequence[int] = TOKENS,
    tensor_parallel: int = 1,
) -> Workload:
    """`layout` and `dtype` fill in what a file does not say. Each file must hold a GEMM.

    A model's config gives one forward pass for each count of `tokens`.
    """
    defaults = Problem.checked(1, 1, 1, layout=layout, dtype=dtype)
    located = [json_files.located(Path(path)) for path in paths]
    forms: Forms = {}
    notes = []
    for path in located:
        with open_bytes(path) as stream:
            head = stream.peek(HEAD_BYTES)
            if (config := json_files.config_in(head)) is not None:
                model = read_model(config, tensor_parallel, default_dtype=defaults.dtype)
                found = _add_model(Tally(path, defaults, forms), model, tokens)
            elif json_files.is_trace(head):
                found = _add_trace(Tally(path, defaults, forms, "event"), stream)
            else:
                with lines_of(stream) as lines:
                    found = _TextReader(Tally(path, defaults, forms)).read(lines)
        notes += [f"{path}: {note}" for note in found]
    order = {path: place for place, path in enumerate(dict.fromkeys(located))}
    return Workload(sorted(forms.values(), key=lambda form: (order[form.path], form.line)), notes)


def _add_model(tally: Tally, model: TransformerModel, tokens: Sequence[int]) -> list[str]:
    """Returns the notes, as the other readers do."""
    skipped: Counter[str] = Counter()
    for product in (each for count in tokens for each in model.products(count)):
        if product.operation is ProductKind.DENSE:
            tally.add_problem(product.problem, product.calls)
        else:
            skipped[product.operation] += product.calls
    if not tally.has_gemms:
        raise InputError("no GEMM found: the model has no dense product")
    return [
        f"one forward pass at each of {', '.join(map(str, tokens))} tokens",
        *(
            f"skipped {count:,} calls of {kind}: not a dense GEMM"
            for kind, count in skipped.items()
        ),
        *model.notes,
    ]


def _add_trace(tally: Tally, stream: io.BufferedReader) -> list[str]:
    is_bare_list = json_files.is_bare_trace(stream.peek(HEAD_BYTES))
    check_length(stream, profiler_trace.MAX_TRACE_BYTES)
    for event, found in profiler_trace.records(stream, is_bare_list):
        tally.add(event, found)
    if not tally.has_gemms:
        raise InputError(f"no GEMM found: {'; '.join(tally.notes())}")
    return tally.notes()


class _TextReader:
    """Reads one file of commands, log lines and tables."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._table: Table | None = None
        self._plain: PlainTable | None = None
        self._head: list[str] = []
        self._unread_columns: dict[str, None] = {}

    def read(self, lines: Iterator[Line]) -> list[str]:
        self._table = find_table(self._unclaimed(lines))
        for row in self._table.rows(self._tally.skips.add_stray) if self._table else ():
            try:
                for record in self._row_records(row):
                    self._tally.add(row.line, record)
            except Skipped as skipped:
                self._tally.add(row.line, skipped)
        notes = self._tally.notes()
        if not self._tally.has_gemms:
            causes = notes or ["the table has no rows" if self._table else _diagnosis(self._head)]
            cause = "; ".join(filter(None, causes))
            raise InputError(f"no GEMM found{cause and ': '}{cause}. Known formats: {_FORMATS}")
        if self._unread_columns:
            notes.append(f"columns not read: {', '.join(map(quoted, self._unread_columns))}")
        return notes

    def _unclaimed(self, lines: Iterator[Line]) -> Iterator[Line]:
        """Read the lines that are commands or log records, and pass on the rest."""
        logs = LogReader()
        for number, text in rejoined(lines):
            if number <= _HEAD_LINES:
                self._head.append(text[:1000])
            # A table's row stays a row, even if one of its cells quotes a command.
            claimed, line = False, as_ascii(text)
            if logs.may_read(line) and not (self._table and self._table.holds(text)):
                claimed = logs.claims_header(line)
                for found in logs.records(number, line):
                    self._tally.add(number, found)
                    claimed = True
            if not claimed:
                yield number, text
        for number, records in logs.postponed:
            for found in records:
                self._tally.add(number, found)

    def _row_records(self, row: Row) -> Iterator[Record]:
        if cutlass.is_report(row.header):
            yield cutlass.report_record(row)
            return
        if not self._plain or self._plain.header is not row.header:
            self._plain = PlainTable(row.header, self._tally.path.name)
            self._unread_columns |= dict.fromkeys(self._plain.unread_columns)
        yield from self._plain.records(row)


def _diagnosis(head: list[str]) -> str:
    """Why the top of a file may look like a workload without being one."""
    if not "".join(head).strip():
        return "the file is empty"
    if "".join(head).lstrip().startswith("{"):
        return "this JSON has neither a config's model_type nor a trace's traceEvents"
    if re.search(r'"(model_type|traceEvents)"\s*:', "".join(head)):
        return "other text comes before the JSON: remove it"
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
