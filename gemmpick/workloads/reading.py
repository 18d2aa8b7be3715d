"""Reading files of any known format, recognised by content, into one workload."""

import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from gemmpick.core.errors import InputError
from gemmpick.core.problem import Problem
from gemmpick.workloads import cutlass, json_files, profiler_trace
from gemmpick.workloads.builder import Entries, WorkloadBuilder
from gemmpick.workloads.gemm_table import GemmTable
from gemmpick.workloads.key_table import (
    KEY_PREFIX,
    OPERATION_COLUMN,
    ValueColumns,
    is_keyed,
    prefixed,
)
from gemmpick.workloads.logs import LogReader, joined_lines
from gemmpick.workloads.model_config import (
    TOKENS,
    TRANSFORMERS,
    TransformerModel,
    check_engine,
    read_model,
)
from gemmpick.workloads.model_config.source import ModelSource, checkpoint_at, config_in, shown_path
from gemmpick.workloads.notes import FileNotes
from gemmpick.workloads.numerals import as_ascii
from gemmpick.workloads.record import LayerForm, Record, Skipped
from gemmpick.workloads.spreadsheet import Row, Table, TableHeader, column_name, find_table
from gemmpick.workloads.text import (
    HEAD_BYTES,
    Line,
    check_length,
    errors_naming,
    numbered_lines,
    open_bytes,
)
from gemmpick.workloads.workload import Workload

_FORMATS = (
    "TunableOp results and untuned files, ckProfiler and CUTLASS profiler commands, CUTLASS "
    "reports, hipblaslt-bench and rocblas-bench lines, cuBLASLt and aiter logs, 'M: N: K:' logs, "
    "tables with the columns m, n and k or with key_* columns, Hugging Face configs and "
    "checkpoints, and PyTorch profiler traces"
)
_TABLES = ("m", "n", "k"), (f"{KEY_PREFIX}*", OPERATION_COLUMN)
_HEAD_LINES = 50


def read_workload(
    paths: Sequence[Path],
    *,
    layout: str = "rc",
    dtype: str = "bfloat16",
    tokens: Sequence[int] = TOKENS,
    tensor_parallel: int = 1,
    engine: str = TRANSFORMERS,
) -> Workload:
    """`layout` and `dtype` fill in what a file does not say. Each file must hold a GEMM.

    A model gives one forward pass in `engine` for each count of `tokens`.
    """
    defaults = Problem.checked(1, 1, 1, layout=layout, dtype=dtype)
    check_engine(engine)
    files = [shown_path(Path(path)) for path in paths]
    entries: Entries = {}
    notes = []
    for given, path in zip(paths, files, strict=True):
        builder = WorkloadBuilder(FileNotes(path), defaults, entries)
        if source := checkpoint_at(Path(given)) or _config_or_records(builder, path):
            with errors_naming(path):
                model = read_model(
                    source, tensor_parallel, default_dtype=defaults.dtype, engine=engine
                )
                _add_model(builder, model, tokens)
        notes += [f"{path}: {note}" for note in builder.all_notes()]
    order = {path: place for place, path in enumerate(dict.fromkeys(files))}
    return Workload(sorted(entries.values(), key=lambda x: (order[x.path], x.line)), notes)


def _config_or_records(builder: WorkloadBuilder, path: Path) -> ModelSource | None:
    """Gives a config, and reads any other file into `builder`."""
    with open_bytes(path) as stream:
        head = stream.peek(HEAD_BYTES)
        if source := config_in(head, path):
            return source
        if json_files.is_trace(head):
            _add_trace(builder, stream)
        else:
            _TextReader(builder).read(numbered_lines(stream))
    return None


def _add_model(builder: WorkloadBuilder, model: TransformerModel, tokens: Sequence[int]) -> None:
    builder.notes.add(f"one forward pass at each of {', '.join(map(str, tokens))} tokens")
    skipped: Counter[str] = Counter()
    for product in (each for count in tokens for each in model.products(count)):
        is_own = model.engine == TRANSFORMERS
        if problem := product.transformers_problem if is_own else product.vllm_problem:
            routing, bias = product.layer.routing, product.layer.bias
            is_experts = routing and problem.operation == "experts"
            form = LayerForm(routing.activation, bias) if routing and is_experts else LayerForm()
            builder.add(0, Record(problem, product.calls, form=form))
        else:
            skipped[product.kind] += product.calls
    if not builder.has_gemms:
        raise InputError("no GEMM found: every layer is in a form that gemmpick has no kernels for")
    for kind, count in skipped.items():
        builder.notes.add(
            f"skipped {count:,} calls of {kind}, in a form that gemmpick has no kernels for"
        )
    for note in model.notes:
        builder.notes.add(note)


def _add_trace(builder: WorkloadBuilder, stream: io.BufferedReader) -> None:
    builder.notes.unit = "event"
    check_length(stream, profiler_trace.MAX_TRACE_BYTES)
    for event, found in profiler_trace.records(stream):
        builder.add(event, found)
    if not builder.has_gemms:
        raise InputError(f"no GEMM found: {'; '.join(builder.all_notes())}")


class _TextReader:
    """Reads one file of commands, log lines and tables."""

    def __init__(self, builder: WorkloadBuilder) -> None:
        self._builder, self._notes = builder, builder.notes
        self._table: Table | None = None
        self._head: list[str] = []

    def read(self, lines: Iterator[Line]) -> None:
        self._table = find_table(self._read_log_lines(lines), *_TABLES)
        rows = self._table.rows(self._notes.skip_other_line) if self._table else ()
        for header, rows_under_it in groupby(rows, attrgetter("header")):
            self._read_rows(header, rows_under_it)
        if not self._builder.has_gemms:
            likely = "the table has no rows" if self._table else _likely_cause(self._head)
            cause = "; ".join(self._notes.skipped()) or likely
            raise InputError(f"no GEMM found{cause and ': '}{cause}. Known formats: {_FORMATS}")

    def _read_log_lines(self, lines: Iterator[Line]) -> Iterator[Line]:
        """Read the lines that are commands or log records, and pass on the rest."""
        logs = LogReader()
        for number, text in joined_lines(lines):
            if number <= _HEAD_LINES:
                self._head.append(text[:1000])
            # A table's row stays a row, even if one of its cells quotes a command.
            is_log_line, line = False, as_ascii(text)
            if logs.may_read(line) and not (self._table and self._table.has_row_in(text)):
                is_log_line = logs.read_result_header(line)
                for found in logs.records(number, line):
                    self._builder.add(number, found)
                    is_log_line = True
            if not is_log_line:
                yield number, text
        for number, records in logs.postponed:
            for found in records:
                self._builder.add(number, found)

    def _read_rows(self, header: TableHeader, rows: Iterator[Row]) -> None:
        gemms, values = GemmTable(header, self._notes.path.name), ValueColumns()
        keys = prefixed(header, KEY_PREFIX) if OPERATION_COLUMN in header else {}
        has_only_keys, is_report = is_keyed(header), cutlass.is_report(header)
        if not is_report:
            unread = header.names if has_only_keys else gemms.unread_columns
            self._notes.unread(name for name in unread if name not in ("", gemms.count, *keys))
        for row in rows:
            try:
                # Beside the columns of dense problems, a row with no operation is one of those.
                if row.text(OPERATION_COLUMN):
                    records = [Record(values.key(row, keys), row.integer(gemms.count, 1))]
                elif has_only_keys:
                    raise row.error(OPERATION_COLUMN, "")
                else:
                    records = [cutlass.report_record(row)] if is_report else gemms.records(row)
                for record in records:
                    self._builder.add(row.line, record)
            except Skipped as skipped:
                self._notes.skip(row.line, skipped)
        values.check()


def _likely_cause(head: list[str]) -> str:
    """Why the top of a file may look like a workload without being one."""
    if not "".join(head).strip():
        return "the file is empty"
    if '"quant_algo"' in "".join(head):
        return "this gives only a quantisation: name the model's folder or its config.json"
    if "".join(head).lstrip().startswith("{"):
        return "this JSON has neither a config's model_type nor a trace's traceEvents"
    if re.search(r'"(model_type|traceEvents)"\s*:', "".join(head)):
        return "other text comes before the JSON: remove it"
    for text in head:
        if "tensor_layout::" in text or "block_m" in text:
            return "this lists kernel instances, which `gemmpick instances` reads"
        cells = [column_name(cell) for cell in re.split(r"[,;\t|]", text)]
        if any(cell.startswith(KEY_PREFIX) for cell in cells):
            return f"there is no column {OPERATION_COLUMN}"
        missing = [size for size in "mnk" if size not in cells]
        if missing == ["m"] and "batch_size" in cells:
            return "there is no column m; if batch_size is m, rename it"
        if len(missing) == 1:
            return f"there is no column {missing[0]}"
    if any(re.match(r"\s*\d+(?:[,;\sx]+\d+){2}", text) for text in head):
        return "no header names m, n and k, and tools differ on their order, so add one"
    return ""
