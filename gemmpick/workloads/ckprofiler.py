"""ckProfiler command lines. Everything in them is positional."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from gemmpick.workloads.record import UNKNOWN_TYPE, FileGemm, Operand, Skipped, parse_int, row_major

_LAYOUTS = ("rr", "rc", "cr", "cc")
# By code: the types of A, B and the output.
_PLAIN = {0: "f32 f32 f32", 1: "f16 f16 f16", 2: "bf16 bf16 bf16", 3: "i8 i8 i8"}
_SPLIT_K = _PLAIN | {4: "f8 f16 f16", 5: "f16 f8 f16", 6: "f16 f16 f16"}
_UNIVERSAL = _SPLIT_K | {7: "f8 f8 bf16"}
_SCALED = _UNIVERSAL | {8: "i8 i8 bf16", 9: "i8 i8 f16", 10: "f8 f8 f16"}
_PRESHUFFLED = {0: "f8 f8 f16", 1: "f8 f8 bf16", 2: "f16 f16 f16", 3: "bf16 bf16 bf16"}
_ARGUMENT = re.compile(r"-?\d|\$.")


class _CkOperation(NamedTuple):
    types: dict[int, str]
    layouts: tuple[str, ...] = _LAYOUTS
    scaled: bool = False  # two scale vectors' strides come before the output's
    preshuffled: bool = False


_OPERATIONS = {
    "gemm": _CkOperation(_PLAIN | {4: "f8 f8 f8"}),
    "batched_gemm": _CkOperation(_PLAIN),
    "gemm_splitk": _CkOperation(_SPLIT_K),
    "gemm_universal": _CkOperation(_UNIVERSAL),
    "gemm_multiply_multiply": _CkOperation(_SCALED, scaled=True),
    "gemm_multiply_multiply_weight_preshuffle": _CkOperation(_PRESHUFFLED, ("rc",), True, True),
}


def command_gemm(words: Sequence[str]) -> FileGemm | None:
    """From the words after the program's name. None where they are prose, not a command."""
    # Where newlines were lost, the words of the next line follow the last argument.
    arguments = list(takewhile(_ARGUMENT.match, words[1:]))
    if not arguments:
        return None
    if "$" in words[0]:
        raise Skipped("an argument is a variable", words[0])
    if words[0] not in _OPERATIONS:
        raise Skipped("the operation is not a single GEMM", words[0])
    operation = _OPERATIONS[words[0]]
    sizes = [parse_int(word) for word in arguments[6:9]]
    is_batched = words[0] == "batched_gemm"
    needed = 14 if operation.scaled else 12
    if len(arguments) not in (13, 16) if is_batched else len(arguments) < needed:
        hidden = any("$" in word for word in arguments)
        reason = "an argument is a variable" if hidden else "the number of arguments is wrong"
        raise Skipped(reason, " ".join(words[:20]))
    type_code, layout_code = parse_int(arguments[0]), parse_int(arguments[1])
    if type_code not in operation.types:
        raise Skipped(UNKNOWN_TYPE, f"{words[0]} {type_code}")
    if not 0 <= layout_code < len(operation.layouts):
        raise Skipped("the layout code is unknown", arguments[1])
    m, n, k = sizes
    lda, ldb, ldc = (parse_int(arguments[position]) for position in (9, 10, needed - 1))
    remark = ""
    if words[0] == "gemm_universal" and n % 8 and not m % 8:  # the layouts stay as they are
        m, n, lda, ldb = n, m, ldb, lda
        remark = "gemm_universal swaps M and N where only M is a multiple of 8"
    orders = operation.layouts[layout_code] + "r"
    a, b, out = map(Operand, operation.types[type_code].split(), orders, (lda, ldb, ldc))
    gemm = row_major((m, n, k, parse_int(arguments[-1]) if is_batched else 1), a, b, out)
    scale = "row" if operation.scaled else None
    return gemm._replace(scale=scale, preshuffled=operation.preshuffled, remark=remark)
