"""A timings table: a problem, an instance and a time in each row."""

import math
import re
from collections.abc import Sequence
from typing import Any

from gemmpick.core.errors import InputError
from gemmpick.core.key import Key, Param
from gemmpick.core.problem import Problem
from gemmpick.dataset.foreign import cards
from gemmpick.dataset.foreign.ck_instance_names import params_in_name
from gemmpick.dataset.records import Outcome
from gemmpick.workloads.gemm_table import MICROSECONDS, GemmTable
from gemmpick.workloads.key_table import KEY_PREFIX, is_keyed, key_in, parameter_value, spellings
from gemmpick.workloads.notes import FileNotes
from gemmpick.workloads.spreadsheet import Row, TableHeader, column_name, without_formula_escape
from gemmpick.workloads.text import quoted

_PARAM = "param_"
_AITER_KERNEL = ("kernelname", "libtype", "solidx", "splitk")
_OUTCOMES = (
    {outcome.value: outcome for outcome in Outcome}
    | dict.fromkeys(("", "success", "pass", "passed"), Outcome.OK)
    | dict.fromkeys(("fail", "failed", "error"), Outcome.CRASHED)
    | {"incorrect": Outcome.WRONG, "unsupported": Outcome.INFEASIBLE, "timeout": Outcome.TIMED_OUT}
)
_ABSENT = ("", "nan", "na", "n/a", "#n/a", "null", "-")
_FAILURE = re.compile(r"[A-Za-z#]|\D*$")  # "failed", "error 700", "#DIV/0!", a dash
_PLAIN = re.compile(r"\d+\.\d+", re.ASCII)
_GROUPED_OR_DECIMAL = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def missing_column(header: TableHeader) -> str:
    """Why this is not the header of a timings table; "" if it is."""
    instance = header.first_of("instance", "kernelname")
    needed = [instance] if is_keyed(header) else ["m", "n", "k", instance]
    if missing := [name for name in needed if name not in header]:
        return f"there is no column {missing[0]}"
    if header.first_of(*MICROSECONDS) not in header:
        return "there is no column time_us (or time_ms)"
    return ""


class TimingsTable:
    """Reads the rows under one header."""

    def __init__(self, header: TableHeader, notes: FileNotes) -> None:
        if complaint := missing_column(header):
            raise InputError(f"under a later header, {complaint}")
        self._notes = notes
        self._gemm_table = GemmTable(header, notes.path.name)
        self._time = header.first_of("time_us", "time_ms", *MICROSECONDS)
        self._outcome = header.first_of("outcome", "status")
        self._count = header.first_of("count", "call_count")
        self._params = [name for name in header.names if name.startswith(_PARAM)]
        self._instance = header.first_of("instance", "kernelname")
        self._has_aiter_kernels = self._gemm_table.is_aiter and self._instance == "kernelname"
        names = _AITER_KERNEL if self._has_aiter_kernels else [self._instance]
        self.kernel_columns = [*names, *self._params]
        own = {self._time, self._outcome, *self.kernel_columns, *cards.COLUMNS}
        unread = [name for name in self._unread_columns(header) if name not in own]
        self.problem_columns = [name for name in header.names if name not in own.union(unread)]
        if self._gemm_table.is_aiter:  # the kernel's name may say what the inputs are
            self.problem_columns.append("kernelname")
        if unread:
            notes.add(f"columns not read: {', '.join(map(quoted, unread))}")
        self._delimiter = header.delimiter
        self._mark_is_plain = False
        self._ambiguous_time = ""

    def problem(self, row: Row) -> tuple[Problem, int]:
        """With its count."""
        count = row.integer(self._count, 1)
        if count > 2**53:
            raise row.error(self._count, "but must be at most 2**53")
        return self._problem(row), count

    def _problem(self, row: Row) -> Any:
        return self._notes.problem_with_defaults(self._gemm_table.gemm(row))

    def _unread_columns(self, header: TableHeader) -> Sequence[str]:
        return self._gemm_table.unread_columns

    def kernel(self, row: Row) -> tuple[str, dict[str, Param]]:
        if self._has_aiter_kernels:
            return _aiter_kernel(row)
        if not (name := without_formula_escape(row.text(self._instance))):
            raise row.error(self._instance, "")
        if "\N{REPLACEMENT CHARACTER}" in name:  # two such names could become one
            raise row.error(self._instance, "which is not UTF-8 text: save the file as CSV UTF-8")
        params = {
            column.removeprefix(_PARAM): parameter_value(text, self._delimiter)
            for column in self._params
            if (text := row.text(column)).lower() not in _ABSENT
        }
        for side in "block_m", "block_n", "block_k":
            if isinstance(params.get(side), str):
                raise row.error(_PARAM + side, "which is not a number")
        return name, params

    def timing(self, row: Row) -> tuple[float, Outcome]:
        said = row.text(self._outcome)
        outcome = _OUTCOMES.get(said and column_name(said))
        if outcome is None:
            raise row.error(self._outcome, f"but must be one of {', '.join(Outcome)}")
        text = row.text(self._time)
        # Nearly every time is like the one before, and needs none of the checks below.
        if self._mark_is_plain and row.header.decimal_mark == "." and _PLAIN.fullmatch(text):
            return float(text) * MICROSECONDS[self._time], outcome
        if _FAILURE.match(text):
            return math.nan, outcome
        time = row.number(self._time) or 0.0
        if not _GROUPED_OR_DECIMAL.fullmatch(text):
            self._mark_is_plain |= "," in text or "." in text
        elif self._delimiter != "," or "," in text:
            self._ambiguous_time = f"the time {text} is read as {time:g}"
        return time * MICROSECONDS[self._time], outcome

    def note_ambiguous_time(self) -> None:
        """Say how times like 1,234 were read, where no other row showed what the mark means."""
        if self._ambiguous_time and not self._mark_is_plain:
            self._notes.add(f"{self._ambiguous_time}. If that is wrong, save times like 1234.5")


class KeyedTable(TimingsTable):
    """Its keys and parameters keep their letter case, as they are a kernel's arguments."""

    def __init__(self, header: TableHeader, notes: FileNotes) -> None:
        self._keys, self._spelt = (spellings(header, prefix) for prefix in (KEY_PREFIX, _PARAM))
        super().__init__(header, notes)

    def kernel(self, row: Row) -> tuple[str, dict[str, Param]]:
        name, params = super().kernel(row)
        return name, {self._spelt.get(_PARAM + own, own): value for own, value in params.items()}

    def _problem(self, row: Row) -> Key:
        for column in self._keys:
            if not row.text(column):
                raise row.error(column, "")
        return key_in(row, self._keys)

    def _unread_columns(self, header: TableHeader) -> Sequence[str]:
        return [name for name in header.names if name and name not in (*self._keys, self._count)]


def _aiter_kernel(row: Row) -> tuple[str, dict[str, Param]]:
    """A library's solution may have a number and no name."""
    library, name = row.text("libtype"), row.text("kernelname")
    if library == "torch":
        return library, {}
    if name.lower() in _ABSENT or library in ("hipblaslt", "rocblas", "skinny", "triton"):
        if not library:
            raise row.error("kernelname", "which names no kernel")
        name = f"{library}_{row.integer('solidx', 0, least=-(2**63))}"
    split = row.integer("splitk", 0, least=-1)
    return f"{name} splitK={split}" if split > 0 else name, params_in_name(name)
