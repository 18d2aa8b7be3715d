"""Writing the GEMMs that a program runs as a workload."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gemmpick.files import replacing
from gemmpick.kernels.operands import Operands
from gemmpick.kernels.panels import is_preshuffled, stand_in
from gemmpick.problem import ITEM_BYTES, Problem, Variant
from gemmpick.runtime import ops
from gemmpick.runtime.geometry import UnsupportedError, call_of
from gemmpick.runtime.request import uses_tf32
from gemmpick.workloads.listing import COLUMNS, listing_rows
from gemmpick.workloads.record import Leading
from gemmpick.workloads.spreadsheet import write_csv
from gemmpick.workloads.workload import Form, Workload

_aten = torch.ops.aten
# The position of A, which B follows. What comes before A is added to the product.
_FIRST_OPERAND = {
    **dict.fromkeys((_aten.mm, _aten.bmm, _aten.mv, _aten._scaled_mm, _aten._scaled_mm_v2), 0),
    **{op.overloadpacket: 0 for op in (ops.matmul, ops.linear, ops.scaled_mm)},
    **dict.fromkeys((_aten.addmm, _aten.addmm_, _aten._addmm_activation), 1),
    **dict.fromkeys((_aten.baddbmm, _aten.baddbmm_), 1),
}
# In inference mode these arrive whole, and their products show only once they are taken apart.
_COMPOSITE = (_aten.linear, _aten.matmul, _aten.einsum, _aten.tensordot, _aten.linalg_matmul)


@contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Write the GEMMs that this thread runs in the block, patched or not, as a CSV workload.

    What was seen is written even if the block raises.
    """
    recorder, failure = _Recorder(), None
    # Opened first, so that a path that cannot be written fails before the program runs.
    with replacing(Path(path)) as draft, draft.open("w", newline="") as stream:
        try:
            with recorder:
                yield
        except BaseException as error:
            if not recorder.counts:
                raise
            failure = error
        forms = [Form(*key, Path(path), 0, count) for key, count in recorder.counts.items()]
        width = COLUMNS.index("time_us")
        rows = (row[:width] for row in listing_rows(Workload(forms, [])))
        write_csv(stream, COLUMNS[:width], rows)
    if failure:
        raise failure


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[tuple[Problem, Leading]] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, op = kwargs or {}, func.overloadpacket
        if op in _COMPOSITE:
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        result = func(*args, **kwargs)
        if op in _FIRST_OPERAND:
            names = (argument.name for argument in func._schema.arguments)
            given = dict(zip(names, args, strict=False)) | kwargs
            first = _FIRST_OPERAND[op]
            added = args[0] if first and given.get("beta", 1) else given.get("bias")
            bias = added if added is not None and added.dim() == 1 else None
            a, b = args[first : first + 2]
            self._count(Operands(a, b.t() if func is ops.linear else b, result, bias), given)
        return result

    def _count(self, operands: Operands, given: dict[str, Any]) -> None:
        a, b, c, bias = operands[:4]
        plain = all(
            type(x) in (Tensor, torch.nn.Parameter)
            and x.layout == torch.strided
            and not x.is_nested
            and x.numel()
            and str(x.dtype).removeprefix("torch.") in ITEM_BYTES
            for x in (a, b, c)
        )
        if not plain or (scale := _scale_mode(given, c)) is None:
            return
        fast_accum = bool(given.get("use_fast_accum"))
        variant = Variant(scale, str(c.dtype), fast_accum, uses_tf32(a.dtype), is_preshuffled(b))
        b = stand_in(b) if variant.preshuffled else b
        try:
            call = call_of(Operands(a, b, c, bias), variant)
        except UnsupportedError:  # torch multiplied packed copies
            a, b, c = (torch.empty(x.shape, dtype=x.dtype, device="meta") for x in (a, b, c))
            call = call_of(Operands(a, b, c, bias), variant)
        lda, ldb, ldc = (x.row_stride if x.row_stride > x.length else None for x in call[1:])
        self.counts[call.problem, (lda, ldb, ldc)] += 1


def _scale_mode(given: dict[str, Any], c: Tensor) -> str | None:
    """None for block scales, which no workload can describe."""
    if "scale_a" not in given:
        return "none"
    # `F.scaled_mm` passes a list of tensors for each side.
    counts = [each.numel() for each in tree_leaves([given["scale_a"], given["scale_b"]])]
    return "tensor" if counts == [1, 1] else "row" if counts == list(c.shape) else None
