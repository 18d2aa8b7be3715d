"""What ckProfiler prints for a GEMM: a `Perf:` line for each instance, then a `Best Perf` line."""

import math
import re
from dataclasses import dataclass, field
from operator import attrgetter

from gemmpick.core.dtypes import FP8, ITEM_BYTES
from gemmpick.dataset.foreign.ck_instance_names import params_in_name
from gemmpick.dataset.foreign.timings import MAX_NAME_LENGTH, TimingsBuilder
from gemmpick.dataset.records import Outcome
from gemmpick.workloads import shell
from gemmpick.workloads.ckprofiler import command_gemm
from gemmpick.workloads.notes import FileNotes
from gemmpick.workloads.record import FileGemm, Operand, Skipped, row_major

_NUMBER = r"(\d+\.?\d*(?:e[+-]?\d+)?|-?inf|-?nan)"
_SIZE = r"(-?\d{1,19})"
_RATES = rf"{_NUMBER} ms, {_NUMBER} TFlops, {_NUMBER} GB/s"
_PERF = re.compile(rf"\bPerf: {_RATES}, (\S.*)")
_BEST = re.compile(
    r"datatype = (\w+) ALayout = (Row|Column)Major BLayout = (Row|Column)Major "
    rf"M = {_SIZE} N = {_SIZE} K = {_SIZE} StrideA = {_SIZE} StrideB = {_SIZE} "
    rf"Stride([CE]) = {_SIZE}(?:[^:]*: {_RATES})?"
)
_TENSOR = re.compile(r"\b(a_(?:g_)?m_k|b_(?:g_)?k_n): dim \d, lengths \{([\d, ]{1,60})\}")
_UNSUPPORTED = " does not support this problem"
_SPLIT = ", KBatch "
_PRINTED_PRECISION = 2e-5  # of a product of two numbers with six digits each
_stated = attrgetter("sizes", "layout", "out_dtype")  # what a `Best Perf` line states


@dataclass
class _ProfilerRun:
    line: int
    command: FileGemm | Skipped | None = None
    lengths: dict[str, list[int]] = field(default_factory=dict)  # of the tensors "a" and "b"
    times: list[tuple[int, float]] = field(default_factory=list)  # kernel and microseconds
    wrong: set[int] = field(default_factory=set)  # positions in `times`
    unsupported: set[str] = field(default_factory=set)


class CkProfilerOutput:
    """Takes a file's lines one by one."""

    def __init__(self, timings: TimingsBuilder, notes: FileNotes) -> None:
        self._timings, self._notes = timings, notes
        self._run = _ProfilerRun(1)
        self._kernels: dict[str, int] = {}
        self._last_name = ""
        self._refusals: list[tuple[int, set[str], set[int]]] = []  # problem, names, kernels timed
        self.has_summaries = False

    def read(self, number: int, line: str) -> None:
        text = " ".join(line[: 2 * MAX_NAME_LENGTH].split()).strip("|> ")
        if "Best Perf" in text:
            self.has_summaries = True
            self._end_run(number + 1, _BEST.search(text))
        elif perf := _PERF.search(text):
            name = self._last_name = perf[4]
            if name not in self._kernels:
                self._kernels[name] = self._timings.kernel(name, params_in_name(name))
            self._run.times.append((self._kernels[name], float(perf[1]) * 1e3))
        elif text.endswith(_UNSUPPORTED):
            self._run.unsupported.add(text.removesuffix(_UNSUPPORTED))
        elif "Incorrect results" in text:
            self._run.wrong.add(len(self._run.times))
        elif tensor := _TENSOR.search(text):
            if self._run.times or tensor[1][0] in self._run.lengths:
                self._end_run(number)
            self._run.lengths[tensor[1][0]] = list(map(int, re.findall(r"\d+", tensor[2])))
        elif "ckProfiler" in text and (command := _command(text)):
            self._end_run(number)
            self._run.command = command

    def finish(self) -> None:
        self._end_run(0)
        # A refusal leaves out the KBatch, so it stands for those that the run did not time.
        by_kernel: dict[str, set[int]] = {}
        for name, kernel in self._kernels.items():
            by_kernel.setdefault(name.partition(_SPLIT)[0], set()).add(kernel)
        for problem, names, timed in self._refusals:
            for name in names:
                for kernel in by_kernel.get(name, set()) - timed:
                    self._timings.add(problem, kernel, math.nan, Outcome.INFEASIBLE)

    def _end_run(self, next_line: int, best: re.Match[str] | None = None) -> None:
        run, self._run = self._run, _ProfilerRun(next_line)
        if not run.times:
            return
        try:
            problem = self._timings.problem(
                self._notes.problem_with_defaults(self._gemm(run, best))
            )
        except Skipped as skipped:
            self._notes.skip(run.line, skipped)
            return
        # Operations with a KBatch verify an instance before its line is printed, the others after.
        # Some of the first do both, which also marks the next instance wrong. That is safe.
        lag = 0 if _SPLIT in self._last_name else 1
        for position, (kernel, time) in enumerate(run.times):
            outcome = Outcome.WRONG if position + lag in run.wrong else Outcome.OK
            self._timings.add(problem, kernel, time, outcome)
        if run.unsupported:
            self._refusals.append((problem, run.unsupported, {kernel for kernel, _ in run.times}))

    def _gemm(self, run: _ProfilerRun, best: re.Match[str] | None) -> FileGemm:
        """The command line tells most, but is trusted only if the output agrees with it."""
        command = run.command
        if best:
            printed = _best_perf_gemm(best)
            if isinstance(command, FileGemm) and _stated(command) == _stated(printed):
                return command
            if _has_byte_inputs(printed, best):
                self._notes.add(
                    "a run with 8-bit inputs has no command line to say which, so fp8 fills in"
                )
                return printed._replace(dtype=FP8)
            return printed
        if isinstance(command, Skipped):
            raise command
        if command:
            m, n, k, batch = command.sizes
            expected = {"a": [batch, m, k], "b": [batch, k, n]}
            if all([1, *sizes][-3:] == expected[name] for name, sizes in run.lengths.items()):
                return command
        raise Skipped(
            "a run has no 'Best Perf for datatype' line, so it needs its command line before its "
            "output (bash -x writes those)"
        )


def _command(text: str) -> FileGemm | Skipped | None:
    ours = [command for command in shell.commands(text) if command.program == "ckProfiler"]
    try:
        return command_gemm(ours[-1].words) if ours and not ours[-1].commented else None
    except Skipped as skipped:
        return skipped


def _best_perf_gemm(best: re.Match[str]) -> FileGemm:
    """The line names the output's type only, which stands in for the inputs'."""
    dtype, a_order, b_order, m, n, k, lda, ldb, output, ldc = best.groups()[:10]
    gemm = row_major(
        (int(m), int(n), int(k), 1),
        Operand(dtype, a_order[0].lower(), int(lda)),
        Operand(dtype, b_order[0].lower(), int(ldb)),
        Operand(dtype, "r", int(ldc)),
    )
    return gemm._replace(scale="row" if output == "E" else None)


def _has_byte_inputs(gemm: FileGemm, best: re.Match[str]) -> bool:
    """Whether the printed bandwidth counts one byte for an input element and more for an output."""
    out_bytes = ITEM_BYTES[gemm.out_dtype or "int8"]
    if out_bytes == 1 or best[11] is None:
        return False
    counted = float(best[11]) * float(best[13]) * 1e6
    outputs, inputs = gemm.m * gemm.n * out_bytes, (gemm.m + gemm.n) * gemm.k
    return math.isclose(counted, inputs + outputs, rel_tol=_PRINTED_PRECISION)
