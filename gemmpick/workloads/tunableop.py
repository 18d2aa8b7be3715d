"""PyTorch TunableOp's results files, untuned files and verbose logs."""

import re
from collections.abc import Iterator
from functools import lru_cache

from gemmpick.workloads.record import (
    FileGemm,
    Operand,
    Record,
    Skipped,
    blas_order,
    record_from,
    row_major,
)

# A spreadsheet may have changed the commas and quoted the fields.
_ROW = re.compile(
    r"""(?P<op>(?:ScaledGemm|Gemm(?:AndBias|StridedBatched)?)TunableOp_[\w:<>]{1,200}+)
    ["\ ]{0,9}+(?P<comma>[,(;\t])["\ ]{0,9}+(?P<params>\w++)
    (?:["\ ]{0,9}+(?P=comma)["\ ]{0,9}+(?P<solution>[\w.-]++)["\ ]{0,9}+(?P=comma)["\ ]{0,9}+
       (?P<ms>\d++(?:(?!(?P=comma))[.,]\d++)?(?:[eE][+-]?\d++)?))?""",
    re.VERBOSE,
)
_TYPE = r"float8_e[a-z\d]+|float4_e\w+?_x2|[^_]+"
_OP = re.compile(
    rf"(\w+?)TunableOp_({_TYPE})(?:_({_TYPE})_({_TYPE}))?_[ntc]{{2}}", flags=re.IGNORECASE
)
_PARAMS = re.compile(
    r"""(?P<a>[ntc])(?P<b>[ntc])_(?P<m>\d{1,18})_(?P<n>\d{1,18})_(?P<k>\d{1,18})
    (?:_B_(?P<batch>\d{1,18}))?
    (?:_ld_(?P<lda>\d{1,18})_(?P<ldb>\d{1,18})_(?P<ldc>\d{1,18}))?
    (?:_rw_(?P<rowwise>[01]))?(?:_bias_(?P<bias>\w+))?""",
    re.VERBOSE | re.IGNORECASE,
)


def solutions(line: str) -> Iterator[tuple[str, Record | Skipped]]:
    """Each row's record, after the name of the solution that won it, if it has one."""
    for row in _ROW.finditer(line):
        time_us = float(row["ms"].replace(",", ".")) * 1e3 if row["ms"] else None
        yield row["solution"], record_from(_gemm, row["op"], row["params"], time_us=time_us)


@lru_cache(maxsize=4096)
def _gemm(op_text: str, params_text: str) -> FileGemm:
    op, params = _OP.fullmatch(op_text), _PARAMS.fullmatch(params_text)
    if not op or not params or (op[1] == "GemmStridedBatched") != bool(params["batch"]):
        raise Skipped("the TunableOp row is not understood", f"{op_text},{params_text}")
    kind, a_type, b_type, out_type = op.groups("")
    m, n, k, batch, lda, ldb, ldc = (
        int(params[name] or 0) for name in ("m", "n", "k", "batch", "lda", "ldb", "ldc")
    )
    gemm = row_major(
        (m, n, k, batch if params["batch"] else 1),
        Operand(a_type, blas_order(params["a"]), lda),
        Operand(b_type or a_type, blas_order(params["b"]), ldb),
        Operand(out_type, "c", ldc),
    )
    return gemm._replace(
        bias=kind == "GemmAndBias" or (params["bias"] or "none").lower() != "none",
        scale={"0": "tensor", "1": "row"}.get(params["rowwise"]),
    )
