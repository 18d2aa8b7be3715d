"""The Chrome trace that `torch.profiler` exports, read one event at a time."""

import io
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from gemmpick.core.dtypes import FP8, HALF_DTYPES
from gemmpick.core.errors import InputError
from gemmpick.core.key import Key
from gemmpick.workloads.json_stream import list_items
from gemmpick.workloads.record import (
    BLOCK_SCALES,
    FileGemm,
    Operand,
    Record,
    Skipped,
    known_dtype,
    record_from,
    row_major,
)
from gemmpick.workloads.text import check_limit

MAX_TRACE_BYTES = 8 * 2**30  # after decompression
MAX_THREADS = 10_000
_MOST_DIMENSIONS = 64  # of a tensor in torch
_NO_SHAPES = "the event's shapes are missing or not understood"

_SCALED = ("aten::_scaled_mm", "aten::_scaled_mm_v2")
_BATCHED = ("aten::bmm", "aten::baddbmm", "aten::baddbmm_")
_GROUPED = ("aten::_grouped_mm", "aten::_scaled_grouped_mm", "aten::_scaled_grouped_mm_v2")
# The position of A, which B follows. What comes before A is added to the product. `linear`,
# `matmul` and `einsum` are absent: they call these.
_FIRST_OPERAND = {
    **dict.fromkeys(("aten::mm", "aten::mv", "aten::bmm", "aten::_int_mm", *_SCALED, *_GROUPED), 0),
    **dict.fromkeys(("aten::addmm", "aten::addmm_", "aten::_addmm_activation"), 1),
    **dict.fromkeys(("aten::addmv", "aten::baddbmm", "aten::baddbmm_"), 1),
}
_MOST_RANK = 128  # of a low-rank update
_OUT_DTYPES = {"5": "float16", "6": "float32", "15": "bfloat16", "24": FP8}
_SCALE_RECIPES = {"[0]": "tensor", "[1]": "row"}
_BLOCK, _BLOCK_RECIPES = 128, ("[4]", "[5]")  # 1 by 128 for A, and 128 by 128 for B


class _TracedCall(NamedTuple):
    number: int  # among the events, from 1
    name: str
    start: float
    end: float
    arguments: dict[str, Any]

    def contains(self, other: "_TracedCall") -> bool:
        middle = (other.start + other.end) / 2  # the ends are rounded
        return self.start <= other.start and middle < self.end


def records(stream: io.BufferedReader) -> Iterator[tuple[int, Record | Skipped]]:
    """Each product once, with its event's number."""
    found = with_shapes = False
    for call in _innermost(list_items(stream, "traceEvents")):
        found = True
        with_shapes |= "Input Dims" in call.arguments
        try:
            yield call.number, record_from(_problem, call.name, call.arguments)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            yield call.number, Skipped(_NO_SHAPES)
    if not with_shapes:
        cause = "has no shapes" if found else "has no product such as aten::mm"
        raise InputError(
            f"the trace {cause}: profile with record_shapes=True, with ProfilerActivity.CPU among "
            "the activities, and outside CUDA graphs"
        )


def _innermost(events: Iterator[Any]) -> Iterator[_TracedCall]:
    """Under autocast or a dispatch mode, a product calls itself again with the real operands.

    A thread's events are in order of time, so only its latest product can hold the next one.
    """
    latest: dict[str, _TracedCall] = {}
    for number, event in enumerate(events, 1):
        try:
            if event["name"] not in _FIRST_OPERAND or event["ph"] != "X":
                continue
            if event.get("cat", "cpu_op") not in ("cpu_op", "Operator", "operator"):
                continue
            start = float(event["ts"])
            end = start + float(event["dur"])
            call = _TracedCall(number, event["name"], start, end, dict(event.get("args", {})))
        except (KeyError, OverflowError, TypeError, ValueError):
            continue
        thread = f"{event.get('pid')} {event.get('tid')}"
        earlier = latest.get(thread)
        if earlier and earlier.contains(call):
            call = _call_to_count(earlier, call)
        elif earlier and call.contains(earlier):
            call = _call_to_count(call, earlier)
        elif earlier:
            yield earlier
        latest[thread] = call
        check_limit(len(latest), MAX_THREADS, "threads")
    yield from latest.values()


def _call_to_count(outer: _TracedCall, inner: _TracedCall) -> _TracedCall:
    """The inner call, unless it is a step of a CPU's fallback for the outer one."""
    is_step = outer.name != inner.name and outer.name in (*_SCALED, *_BATCHED, *_GROUPED)
    return outer if is_step else inner


def _problem(name: str, arguments: dict[str, Any]) -> FileGemm | Key:
    first = _FIRST_OPERAND[name]
    dims, types = arguments["Input Dims"], arguments["Input type"]
    if any(len(shape) > _MOST_DIMENSIONS for shape in dims):
        raise Skipped(_NO_SHAPES)
    strides = arguments.get("Input Strides") or [None] * len(dims)  # older versions have none
    if name in _GROUPED:
        return _grouped(name, dims, types, strides)
    (*batch, m, k), b_dims = map(int, dims[first]), list(map(int, dims[first + 1]))
    a = _operand(types[first], m, k, strides[first], "r")
    if len(b_dims) == 1:
        n, b = 1, Operand(_type(types[first + 1]), "c")
    else:
        n = b_dims[-1]
        b = _operand(types[first + 1], k, n, strides[first + 1], "c")
    gemm = row_major((m, n, k, math.prod(batch)), a, b, Operand("", "r"))
    values = arguments.get("Concrete Inputs") or [""] * len(dims)
    if name in _SCALED:
        return _scaled(gemm, name, dims, values)
    if name in ("aten::mm", "aten::bmm") and len(values) > 2:  # the overloads with out_dtype
        return gemm._replace(out_dtype=_OUT_DTYPES.get(values[2]))
    if name == "aten::baddbmm" and _is_low_rank_update(gemm, dims[0], strides[0], values):
        sizes = {"m": m, "n": n, "k": k, "batch": gemm.batch}
        return Key.checked({"operation": "low_rank_update", "dtype": gemm.dtype} | sizes)
    is_bias = first == 1 and list(map(int, dims[0])) in ([n], [1, n]) and name != "aten::addmm_"
    return gemm._replace(bias=is_bias)


def _is_low_rank_update(gemm: FileGemm, shape: Any, strides: Any, values: list[str]) -> bool:
    """As the hook tells one. The shape and the strides are the addend's, and beta follows B."""
    m, n, k, batch = gemm.sizes
    is_whole = list(map(int, shape)) == [batch, m, n] and 0 not in map(int, strides or ())
    is_added = values[3] in ("", "1", "1.")
    return is_whole and is_added and batch * m > 1 and k <= _MOST_RANK and gemm.dtype in HALF_DTYPES


def _grouped(name: str, dims: list[Any], types: list[str], strides: list[Any]) -> Key:
    dtype = known_dtype(_type(types[0]))
    is_gradient = list(map(len, dims[1:3])) == [2, 1]
    if dtype not in HALF_DTYPES or len(dims[0]) != 2 or not (is_gradient or len(dims[1]) == 3):
        raise Skipped("the grouped GEMM is not of a 2-D A and offsets in 16 bits", name)
    if is_gradient:
        (m, rows), (_, n), (groups,) = (map(int, each) for each in dims[:3])
        sizes = {"rows": rows, "groups": groups, "m": m, "n": n}
        return Key.checked({"operation": "grouped_gradient", "dtype": dtype} | sizes)
    (rows, k), (groups, _, n) = map(int, dims[0]), map(int, dims[1])
    layout = "r" + (_operand(types[1], k, n, strides[1], "c").order or "c")
    sizes = {"rows": rows, "groups": groups, "n": n, "k": k}
    return Key.checked({"operation": "grouped_mm", "layout": layout, "dtype": dtype} | sizes)


def _type(spelling: str) -> str:
    return "int8" if spelling == "signed char" else spelling.removeprefix("c10::")


def _operand(
    spelling: str, rows: int, columns: int, strides: list[int] | None, usual: str
) -> Operand:
    """`usual` is the order to take where a size of 1 makes both right."""
    if not strides:
        return Operand(_type(spelling))
    down, across = map(int, strides[-2:])
    leading = {}
    if across == 1 and (down >= columns or rows == 1):
        leading["r"] = down if rows > 1 else None
    if down == 1 and (across >= rows or columns == 1):
        leading["c"] = across if columns > 1 else None
    order = usual if usual in leading else next(iter(leading), "r")  # else torch makes a copy
    return Operand(_type(spelling), order, leading.get(order))


def _scaled(gemm: FileGemm, name: str, dims: list[Any], values: list[str]) -> FileGemm | Key:
    if name.endswith("_v2"):
        scale = _SCALE_RECIPES.get(values[3]) if values[3] == values[6] else None
        has_blocks = (values[3], values[6]) == _BLOCK_RECIPES
        bias, out_dtype, fast_accum = dims[8], values[9], values[11]
    else:
        sizes = math.prod(map(int, dims[2])), math.prod(map(int, dims[3]))
        scale = {(gemm.m, gemm.n): "row", (1, 1): "tensor"}.get(sizes)
        m, n, steps = gemm.m, -(-gemm.n // _BLOCK), -(-gemm.k // _BLOCK)
        has_blocks = scale is None and [dims[2], dims[3]] == [[m, steps], [steps, n]]
        bias, out_dtype, fast_accum = dims[4], values[6], values[7]
    if has_blocks and (out := _OUT_DTYPES.get(out_dtype)) in ("bfloat16", "float16", "float32"):
        sides = {"m": gemm.m, "n": gemm.n, "k": gemm.k}
        return Key.checked({"operation": "block_scaled_mm", "out_dtype": out} | sides)
    if scale is None:
        raise Skipped(BLOCK_SCALES, name)
    return gemm._replace(
        bias=bool(bias),
        scale=scale,
        out_dtype=_OUT_DTYPES.get(out_dtype),
        fast_accum=fast_accum == "True",
    )
