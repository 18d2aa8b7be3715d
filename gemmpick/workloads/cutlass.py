"""The CUTLASS profiler's command lines and CSV reports."""

import itertools
import math
from collections.abc import Iterator, Sequence

from gemmpick.core.errors import InputError
from gemmpick.workloads.record import (
    UNREAD_TIME,
    FileGemm,
    Operand,
    Record,
    Skipped,
    parse_int,
    row_major,
)
from gemmpick.workloads.shell import refuse_hidden_arguments
from gemmpick.workloads.spreadsheet import Row, TableHeader

MAX_EXPANSION = 100_000  # problems from one command

_DEFAULT_SIZES = {"m": "1024", "n": "1024", "k": "1024", "batch_count": "1"}
_ALIASES = {f"problem-size::{size}": size for size in "mnk"}
_ALIASES |= {"batch-count": "batch_count", "function": "operation"}
_GEMM_FLAGS = {*_DEFAULT_SIZES, "A", "B", "operation", "kernels"}
_CONVOLUTION_FLAGS = {"h", "w", "r", "s", "Activation", "Filter", "conv_kind"}
_ORDERS = {"row": "r", "t": "r", "column": "c", "col": "c", "n": "c", "": "?", "*": "?"}


def command_gemms(words: Sequence[str]) -> tuple[int, Iterator[FileGemm | Skipped]]:
    """How many problems the words after the program's name expand to, and those problems."""
    flags: dict[str, str] = {}
    for word in words:
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
            flags.setdefault(_ALIASES.get(name, name), value)
    if not flags.keys() >= set("mnk"):
        refuse_hidden_arguments([word for word in words if not word.startswith("-")])
    if flags.keys().isdisjoint(_GEMM_FLAGS) or "help" in flags:
        return 0, iter(())
    operation = flags.get("operation", "gemm" if _CONVOLUTION_FLAGS.isdisjoint(flags) else "conv")
    if operation.lower() != "gemm":
        raise Skipped("the operation is not a single GEMM", operation)
    lists = [flags.get(name, default).split(",") for name, default in _DEFAULT_SIZES.items()]
    draws = [item for items in lists for item in items if item.startswith("rand")]
    ranges = [[_range(item) for item in items if not item.startswith("rand")] for items in lists]
    tensors = [flags.get(name, "").split(",") for name in "ABCD"]
    total = math.prod([*(sum(map(len, spans)) for spans in ranges), *map(len, tensors)])
    if total > MAX_EXPANSION:
        raise InputError(
            f"the command expands to {total:,} problems, over the limit of {MAX_EXPANSION:,}: "
            "use larger steps"
        )
    skips = [Skipped("a size is a random draw", draw) for draw in draws]
    return total, itertools.chain(skips, _expanded(ranges, tensors) if total else ())


def is_report(header: TableHeader) -> bool:
    return "operationkind" in header or ("a" in header and "b" in header)


def report_gemm(row: Row) -> FileGemm:
    """Where `.swapped` is true, the tile's m and n trade places as the problem's did."""
    if (kind := row.text("operationkind")) and kind.lower() != "gemm":
        raise Skipped("the operation is not a single GEMM", kind)
    sizes = row.integer("m"), row.integer("n"), row.integer("k"), row.integer("batch_count", 1)
    return row_major(sizes, *_operands([row.text(name) for name in "abcd"]))


def report_time_us(row: Row) -> float | None:
    """None unless the kernel ran and was not found wrong."""
    ran = row.text("status").lower() == "success"
    trusted = ran and row.text("disposition").lower() in ("passed", "not_verified")
    milliseconds = row.number("runtime") if trusted else None
    return milliseconds * 1e3 if milliseconds else None


def report_record(row: Row) -> Record:
    gemm = report_gemm(row)
    try:
        return Record(gemm, 1, report_time_us(row))
    except InputError:  # such as "n/a": a workload can do without the time
        return Record(gemm._replace(remark=UNREAD_TIME))


def _expanded(ranges: list[list[range]], tensors: list[list[str]]) -> Iterator[FileGemm | Skipped]:
    ms, ns, ks, batches = (list(itertools.chain(*spans)) for spans in ranges)
    for specifications in itertools.product(*tensors):
        try:
            operands = _operands(specifications)
            for sizes in itertools.product(ms, ns, ks, batches):
                yield row_major(sizes, *operands)
        except Skipped as skipped:
            yield skipped


def _range(item: str) -> range:
    """`v`, `first:last` or `first:last:step`, the end included."""
    numbers = [parse_int(part) for part in item.split(":")]
    first, last, step = (*numbers, 1)[:3] if len(numbers) > 1 else (numbers[0], numbers[0], 1)
    if len(numbers) > 3 or step < 1 or not 0 <= first <= last < 2**62:
        raise Skipped("a range is not first:last:step, rising", item)
    return range(first, last + 1, step)


def _operands(specifications: Sequence[str]) -> tuple[Operand, Operand, Operand]:
    a, b, c, d = map(_tensor, specifications)
    order = next((out.order for out in (d, c) if out.order != "?"), "c")
    return a, b, Operand(d.type or c.type, order, d.leading or c.leading)


def _tensor(specification: str) -> Operand:
    """`type[:layout[:stride]]`."""
    if "$" in specification:
        raise Skipped("an argument is a variable", specification)
    element, order, stride, *_ = [*specification.lower().split(":"), "", ""]
    if order not in _ORDERS:
        raise Skipped("the layout is neither row- nor column-major", specification)
    return Operand(element.strip("*"), _ORDERS[order], parse_int(stride) if stride else None)
