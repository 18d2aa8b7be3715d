"""Handing each line of a script or log to the reader of its format."""

import re
from collections.abc import Iterator
from functools import lru_cache

from gemmpick.core.errors import InputError
from gemmpick.workloads import (
    aiter,
    blas_bench,
    ckprofiler,
    cublaslt,
    cutlass,
    mnk_log,
    shell,
    tunableop,
)
from gemmpick.workloads.record import FileGemm, Record, Skipped
from gemmpick.workloads.text import MAX_LINE_CHARS, Line

MAX_FILE_EXPANSION = 1_000_000  # problems from all the ranges and lists of one file
_EXPANDED_AT_ONCE = 2_000  # the rest wait until the file is known to be within the limit

Records = Iterator[Record | Skipped]

# Most lines of a log hold nothing, and these words are quick to look for.
_MNK_KEYWORDS = ("K:", "k:", "K :", "k :", "] iter ")
_KEYWORDS = (
    *("TunableOp_", "[Trace]", "rofiler", "-bench", "--transposeA", "transA,", "function"),
    *_MNK_KEYWORDS,
)
_COLOUR = re.compile(r"\x1b\[[\d;]{0,20}[mK]")
_MAX_WRAPS = 40
_NEW_LOG_LINE = re.compile(r"\[(?:cublasLt|HIPBLASLT)\]|" + cublaslt.LEVEL.pattern)


def joined_lines(lines: Iterator[Line]) -> Iterator[Line]:
    """Whole lines, from backslash continuations and wrapped traces, without colour codes."""
    held: Line | None = None  # a traced call that may go on
    plain = ((n, _COLOUR.sub("", text) if "\x1b" in text else text) for n, text in lines)
    for number, text in _join_continuations(plain):
        if held and number - held[0] <= _MAX_WRAPS and not _NEW_LOG_LINE.search(text):
            number, text = held[0], held[1].rstrip("| \n") + text.lstrip("> |\t")
        elif held:
            yield held
        held = (number, text) if "[Trace]" in text and cublaslt.is_wrapped(text) else None
        if not held:
            yield number, text
    if held:
        yield held


def _join_continuations(lines: Iterator[Line]) -> Iterator[Line]:
    for number, text in lines:
        parts: list[str] = []
        length = 0
        while "\\" in text and (part := text.rstrip("| \t\n")).endswith("\\"):
            if not (parts or " -" in text or any(shell.commands(text))):
                break  # not a command: perhaps a table's row that ends in a Windows folder
            parts.append(part[:-1])
            length += len(part)
            if length > MAX_LINE_CHARS:
                raise InputError(f"line {number} continues past {MAX_LINE_CHARS:,} characters")
            # A line with only a bar is a table's border in a web page.
            following = (text for _, text in lines if text.strip() != "|")
            text = next(following, "").lstrip("#>|")
        yield number, "".join([*parts, text]) if parts else text


class LogReader:
    """Reads one file. Some formats need to remember its earlier lines."""

    def __init__(self) -> None:
        self._blocks = mnk_log.MnkLogReader()
        self._results = blas_bench.ResultTableReader()
        self._expanded = 0
        self.postponed: list[tuple[int, Records]] = []  # by line; to be read after the last line

    def may_read(self, line: str) -> bool:
        return self._results.table is not None or any(map(line.__contains__, _KEYWORDS))

    def read_result_header(self, line: str) -> bool:
        """Whether the line heads a table that is printed in the middle of other output."""
        return "transA,transB," in line and self._results.read_header(line)

    def records(self, number: int, line: str) -> Records:
        if result := self._results.read_row(number, line):
            yield result
            return
        if "TunableOp_" in line and (rows := [row for _, row in tunableop.solutions(line)]):
            yield from rows
            return  # newer versions describe the same GEMM again, as YAML
        if aiter.LOG_KEYWORD in line and (shapes := list(aiter.log_records(line))):
            yield from shapes
            return
        if "[Trace]" in line:
            yield from cublaslt.records(line)
        if "rofiler" in line or "-bench" in line or "--transposeA" in line:
            yield from self._commands(number, line)
        if "function" in line and (found := list(blas_bench.yaml_records(line))):
            yield from found
        elif any(map(line.__contains__, _MNK_KEYWORDS)):
            yield from self._blocks.records(line)

    def _commands(self, number: int, line: str) -> Records:
        if "--transposeA" in line and ("$" in line or "rocblas-bench" not in line):
            line = blas_bench.with_program_named(line)
        for command in shell.commands(line):
            try:
                yield from self._command_records(number, command)
            except Skipped as skipped:
                yield skipped
            except InputError as error:
                raise InputError(f"line {number}: {error}") from None

    def _command_records(self, number: int, command: shell.ShellCommand) -> Records:
        if command.program.endswith("tlass_profiler"):
            total, gemms = cutlass.command_gemms(command.words)
            self._expanded += total if total > 1 else 0
            if self._expanded > MAX_FILE_EXPANSION:
                raise InputError(
                    f"the file's ranges expand past the limit of {MAX_FILE_EXPANSION:,} problems"
                )
            records = (
                Record(gemm, 1, None, command.commented) if isinstance(gemm, FileGemm) else gemm
                for gemm in gemms
            )
            if total > 1 and self._expanded > _EXPANDED_AT_ONCE:
                self.postponed.append((number, records))
            else:
                yield from records
        elif gemm := _single_gemm(command):
            self._results.command = gemm
            yield Record(gemm, 1, None, command.commented)


@lru_cache(maxsize=4096)  # libraries log every call, so the same commands come again and again
def _single_gemm(command: shell.ShellCommand) -> FileGemm | None:
    if command.program == "ckProfiler":
        return ckprofiler.command_gemm(command.words)
    return blas_bench.command_gemm(command.program, command.words)
