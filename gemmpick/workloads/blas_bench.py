"""hipblaslt-bench and rocblas-bench: commands, YAML lines and result tables."""

import re
from collections.abc import Iterator, Mapping, Sequence

from gemmpick.core.errors import InputError
from gemmpick.workloads.blas_options import is_on, with_options
from gemmpick.workloads.gemm_table import GemmTable
from gemmpick.workloads.record import (
    FileGemm,
    Operand,
    Record,
    Skipped,
    blas_order,
    parse_int,
    row_major,
)
from gemmpick.workloads.shell import is_commented, refuse_hidden_arguments
from gemmpick.workloads.spreadsheet import Row, TableHeader, split_cells, without_page_markup

_PRECISIONS = {"hipblaslt-bench": "f16_r", "rocblas-bench": "f32_r"}
_ALIASES = {
    "sizem": "m", "sizen": "n", "sizek": "k", "transposea": "transa", "transposeb": "transb",
    "r": "precision", "f": "function", "rocblas_function": "function", "batch": "batch_count",
}  # fmt: skip
_GEMM_FLAGS = {"m", "n", "k", "function", "precision", "a_type", "transa", "transb"}
_FUNCTION = re.compile(r"matmul|(?:rocblas_)?([hsdcz]?)gemm(?:_strided)?(?:_batched)?(?:_ex)?")
_FLAG = re.compile(r"--?[A-Za-z]")
_FLAG_RUN = re.compile(
    r"(?<!\S)(?:--?[A-Za-z]\w*+\s*+(?:(?!--?[A-Za-z]|\S{0,99}bench)[^\s#|;&<>]++\s*+)*+)++"
)
_MAPPING = re.compile(r"\{([^{}]*+)\}")
_PAIR = re.compile(r"""(?<!\w)(\w++)["']?\s*+:\s*+["']?([^\s,"']*+)""")
_RESULT_HEADER = re.compile(r"(?:\[\d+\]:\s*)?(transA,transB,.*)")
_RESULT_ROW = re.compile(r'[\s>|]*+"?\w{1,5}"?, *+"?\w{1,5}"?, *+"?\w')


def command_gemm(program: str, words: Sequence[str]) -> FileGemm | None:
    """From the words after the program's name. None where they ask for no run."""
    flags: dict[str, str] = {}
    loose = []
    waiting = None  # the flag that the next word may be the value of
    for word in words:
        if _FLAG.match(word):
            name, equals, value = word.lstrip("-").partition("=")
            name = name if len(name) == 1 else name.lower()  # -M is not -m
            name = _ALIASES.get(name, name)
            waiting = None if equals or name in flags else name
            flags.setdefault(name, value)
        elif waiting:
            flags[waiting], waiting = word, None
        else:
            loose.append(word)
    if not flags.keys() >= set("mnk"):
        refuse_hidden_arguments(loose)
    if "yaml" in flags:
        raise Skipped("the problems are in a YAML file, which can be given too", flags["yaml"])
    if flags.keys().isdisjoint(_GEMM_FLAGS) or "help" in flags or "h" in flags:
        return None
    return _gemm({"m": "128", "n": "128", "k": "128", "precision": _PRECISIONS[program]} | flags)


def with_program_named(line: str) -> str:
    """rocBLAS's own scripts call the program `${bench}`, so it is recognised by its flags."""

    def named(run: re.Match[str]) -> str:
        is_gemm = "--transposeA" in run[0] and re.search(r"(?:-f|--function)\s++gemm", run[0])
        is_named = "rocblas-bench" in line[max(0, run.start() - 20) : run.start()]
        return f"rocblas-bench {run[0]}" if is_gemm and not is_named else run[0]

    return _FLAG_RUN.sub(named, line)


def yaml_records(line: str) -> Iterator[Record | Skipped]:
    """`- { function: matmul, M: 8, ... }`."""
    previous_end = 0
    for mapping in _MAPPING.finditer(line):
        pairs = ((name.lower(), value) for name, value in _PAIR.findall(mapping[1]))
        flags = {_ALIASES.get(name, name): value for name, value in pairs}
        if "function" in flags and not flags.keys().isdisjoint("mnk"):
            try:
                commented = is_commented(line, previous_end, mapping.start())
                yield Record(_gemm(flags), parse_int(flags.get("call_count", "1")), None, commented)
            except Skipped as skipped:
                yield skipped
        previous_end = mapping.end()


class ResultTableReader:
    """The tables that the programs print, among other output, after each run."""

    def __init__(self) -> None:
        self.command: FileGemm | None = None  # the latest one
        self.table: GemmTable | None = None

    def read_header(self, line: str) -> bool:
        if not (found := _RESULT_HEADER.match(without_page_markup(line))):
            return False
        header = TableHeader(found[1].split(","), ",")
        is_result = all(name in header for name in ("m", "n", "k", "us"))
        self.table = GemmTable(header) if is_result else None
        return is_result

    def read_row(self, number: int, line: str) -> Record | Skipped | None:
        if not (self.table and _RESULT_ROW.match(line)):
            return None
        row = Row(self.table.header, split_cells(without_page_markup(line), ","), number)
        try:
            if len(row.cells) < len(row.header.names):
                return Skipped("the result row is cut off", line.strip())
            record = self.table.records(row)[0]
        except Skipped as skipped:
            return skipped
        except InputError:  # other output may have been printed into the row
            return Skipped("the result row is not understood", line.strip())
        # rocBLAS prints no type, and the command has been counted already.
        command, gemm = self.command, record.gemm
        is_same = command and (command.sizes, command.layout) == (gemm.sizes, gemm.layout)
        if command and is_same and gemm.dtype in (None, command.dtype):
            return Record(command, 0, record.time_us)
        return record


def _gemm(flags: Mapping[str, str]) -> FileGemm:
    name = flags.get("function", "matmul")
    function = _FUNCTION.fullmatch(name)
    if not function:
        raise Skipped("the operation is not a single GEMM", name)
    m, n, k = (parse_int(flags.get(size, "")) for size in "mnk")
    precision = function[1] or flags.get("precision", "")
    a, b = (
        Operand(
            flags.get(f"{x}_type", precision),
            blas_order(flags.get(f"trans{x}", "N")),
            parse_int(flags.get(f"ld{x}", "0")),
        )
        for x in "ab"
    )
    out_type = flags.get("d_type") or flags.get("c_type", precision)
    out = Operand(out_type, "c", parse_int(flags.get("ldd") or flags.get("ldc", "0")))
    gemm = row_major((m, n, k, parse_int(flags.get("batch_count", "1"))), a, b, out)
    return with_options(gemm._replace(bias=is_on(flags, "bias_vector")), flags)
