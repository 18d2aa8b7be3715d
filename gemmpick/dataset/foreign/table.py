"""A timings table: a problem, an instance and a time in each row."""

import math
import re

from gemmpick.core.errors import InputError
from gemmpick.core.key import Param
from gemmpick.core.operation import AnyProblem
from gemmpick.dataset.foreign import cards, requirements
from gemmpick.dataset.foreign.ck_instance_names import params_in_name
from gemmpick.dataset.records import Outcome
from gemmpick.workloads.gemm_table import MICROSECONDS, GemmTable
from gemmpick.workloads.key_table import KEY_PREFIX, ValueColumns, is_keyed, prefixed
from gemmpick.workloads.notes import FileNotes
from gemmpick.workloads.numerals import may_be_either
from gemmpick.workloads.spreadsheet import Row, TableHeader, column_name, without_formula_escape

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

    def __init__(self, header: TableHeader, notes: FileNotes, values: ValueColumns) -> None:
        if complaint := missing_column(header):
            raise InputError(f"under a later header, {complaint}")
        self._notes, self._values = notes, values
        self._gemm_table = GemmTable(header, notes.path.name)
        self._time = header.first_of("time_us", "time_ms", *MICROSECONDS)
        self._outcome = header.first_of("outcome", "status")
        self._count = self._gemm_table.count
        self._instance = header.first_of("instance", "kernelname")
        # Beside keys, the names are those of a kernel's arguments, so their case matters.
        self._keys = prefixed(header, KEY_PREFIX, keeps_case=True) if is_keyed(header) else {}
        self._params = prefixed(header, _PARAM, keeps_case=bool(self._keys))
        unread = self._gemm_table.unread_columns
        if self._keys:
            unread = [name for name in header.names if name not in ("", self._count, *self._keys)]
        self._has_aiter_kernels = self._gemm_table.is_aiter and self._instance == "kernelname"
        names = _AITER_KERNEL if self._has_aiter_kernels else [self._instance]
        self.kernel_columns = [*names, *self._params]
        own = {self._time, self._outcome, *self.kernel_columns, *cards.COLUMNS, requirements.COLUMN}
        notes.unread(name for name in unread if name not in own)
        self.problem_columns = [name for name in header.names if name not in own.union(unread)]
        if self._gemm_table.is_aiter:  # the kernel's name may say what the inputs are
            self.problem_columns.append("kernelname")
        self._first_times: dict[str, Row] = {}  # with each way of writing a number

    def problem(self, row: Row) -> tuple[AnyProblem, int]:
        """The row's problem, and its count of calls."""
        count = row.integer(self._count, 1)
        if count > 2**53:
            raise row.error(self._count, "but must be at most 2**53")
        if empty := [column for column in self._keys if not row.text(column)]:
            raise row.error(empty[0], "")
        if self._keys:
            return self._values.key(row, self._keys), count
        return self._notes.problem_with_defaults(self._gemm_table.gemm(row)), count

    def kernel(self, row: Row) -> tuple[str, dict[str, Param]]:
        if self._has_aiter_kernels:
            return _aiter_kernel(row)
        if not (name := without_formula_escape(row.text(self._instance))):
            raise row.error(self._instance, "")
        if "\N{REPLACEMENT CHARACTER}" in name:  # two such names could become one
            raise row.error(self._instance, "which is not UTF-8 text: save the file as CSV UTF-8")
        params = {
            param: self._values.value(row, column)
            for column, param in self._params.items()
            if row.text(column).lower() not in _ABSENT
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
        text, firsts = row.text(self._time), self._first_times
        # Nearly every time is like the one before, and needs none of the checks below.
        if "fraction" in firsts and row.header.decimal_mark == "." and _PLAIN.fullmatch(text):
            return float(text) * MICROSECONDS[self._time], outcome
        if _FAILURE.match(text):
            return math.nan, outcome
        time = row.number(self._time) or 0.0
        if may_be_either(text) and (row.header.delimiter != "," or "," in text):
            firsts.setdefault("either" if time < 1000 else "whole", row)
        elif time > 0:
            firsts.setdefault("fraction" if "," in text or "." in text else "whole", row)
        return time * MICROSECONDS[self._time], outcome

    def finish(self) -> None:
        """Refuse a time such as 1.234 beside 950, since either may be the faster."""
        if self._first_times.keys() == {"either", "whole"}:
            raise self._first_times["either"].error(
                self._time, "which is ambiguous: write times like 1234 or 1.2340"
            )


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
