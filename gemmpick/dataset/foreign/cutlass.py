"""The CSV report of the CUTLASS profiler."""

import math
import re

from gemmpick.core.key import Param
from gemmpick.core.problem import Problem
from gemmpick.dataset.foreign.timings import VENDOR_CALL
from gemmpick.dataset.records import Outcome
from gemmpick.workloads import cutlass
from gemmpick.workloads.notes import FileNotes
from gemmpick.workloads.spreadsheet import Row

# Chosen at launch, so the kernel's name does not tell such runs apart. With their defaults.
_LAUNCH_OPTIONS = {
    "split_k_slices": "1",
    "split_k_mode": "serial",
    "raster_order": "heuristic",
    "swizzle_size": "1",
    "use_pdl": "false",
}
_RUNTIME_CLUSTER = "_0x0x1_"
# In a CUTLASS 3 name, the cluster comes before the stages and the layouts.
_NAMED_CLUSTER = re.compile(r"_([1-9]\d?)x([1-9]\d?)x\d_\d+_[tn]{3}")
_WARPS = ("warps_m", "warps_n", "warps_k")
_CLUSTER = ("cluster_m", "cluster_n", "cluster_k")
_FAILURES = {"incorrect": Outcome.WRONG, "not_supported": Outcome.INFEASIBLE}


class CutlassReport:
    problem_columns = ("operationkind", "m", "n", "k", "batch_count", "a", "b", "c", "d")
    kernel_columns = (
        "provider", "operation", "c", "d", "cta_m", "cta_n", "cta_k", "stages",
        *_WARPS, *_CLUSTER, *_LAUNCH_OPTIONS,
    )  # fmt: skip

    def __init__(self, notes: FileNotes) -> None:
        self._notes = notes

    def problem(self, row: Row) -> tuple[Problem, int]:
        return self._notes.problem_with_defaults(cutlass.report_gemm(row)), 1

    def kernel(self, row: Row) -> tuple[str, dict[str, Param]]:
        if VENDOR_CALL.fullmatch(row.text("provider")):
            return row.text("provider"), {}
        first, second = "nm" if cutlass.report_gemm(row).swapped else "mn"
        # The columns may hold what was asked for, or 1, in place of the kernel's own cluster.
        named = _NAMED_CLUSTER.search(row.text("operation"))
        cluster = {
            side: int(named[group]) if named else _size(row, f"cluster_{side}")
            for group, side in enumerate("mn", 1)
        }
        sizes = {
            "block_m": _size(row, f"cta_{first}"),
            "block_n": _size(row, f"cta_{second}"),
            "block_k": _size(row, "cta_k"),
            "stages": _size(row, "stages"),
            "warps": math.prod(_size(row, column) for column in _WARPS),
            "cluster_m": cluster[first],
            "cluster_n": cluster[second],
            "split_k": _size(row, "split_k_slices"),
        }
        return _name(row), {key: size for key, size in sizes.items() if size}

    def timing(self, row: Row) -> tuple[float, Outcome]:
        if time := cutlass.report_time_us(row):
            return time, Outcome.OK
        return math.nan, _FAILURES.get(row.text("disposition").lower(), Outcome.CRASHED)


def _size(row: Row, column: str) -> int:
    return row.integer(column, 0, least=0)


def _name(row: Row) -> str:
    """The kernel, then the profiler's flags that repeat the run."""
    if not (kernel := row.text("operation")):
        raise row.error("operation", "")
    options = _LAUNCH_OPTIONS | dict.fromkeys(_CLUSTER if _RUNTIME_CLUSTER in kernel else (), "")
    flags = [
        f"--{option}={value}"
        for option, default in options.items()
        if (value := _option(row, option)) not in ("", default)
    ]
    return " ".join([kernel, *flags])


def _option(row: Row, column: str) -> str:
    """As the profiler spells it, whatever a spreadsheet made of it."""
    text = row.text(column).lower()
    if text and column == "use_pdl":
        return str(row.boolean(column)).lower()
    return str(_size(row, column)) if text[:1].isdecimal() else text
