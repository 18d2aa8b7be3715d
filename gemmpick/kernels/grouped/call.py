"""The operands of `grouped_mm`, and the plan that runs an instance on them."""

from typing import NamedTuple

import torch

from gemmpick.core.dtypes import FULL_ALIGNMENT
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.key import Key
from gemmpick.kernels.backends.launch import Matrix, Pointer
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.common.call import Slot
from gemmpick.kernels.common.tiles import Params
from gemmpick.kernels.grouped.device.gemm import Grouping, grouped_launch
from gemmpick.kernels.grouped.operation import OPERATION, sizes_of
from gemmpick.kernels.grouped.product import GroupedProduct

_VECTOR = FULL_ALIGNMENT // 2


class GroupedOperands(NamedTuple):
    """They fill the slots of dense GEMM, with the offsets in the bias's place."""

    a: torch.Tensor
    b: torch.Tensor
    c: torch.Tensor
    offsets: torch.Tensor
    offsets_on_host: torch.Tensor | None = None  # for torch's kernels, in a trial
    unused: None = None


def plan(params: Params, call: tuple[Key, tuple[int, ...] | None], gpu: Gpu) -> TritonPlan:
    """Rows of C after the last offset become zeros. Every matrix starts on 16 bytes.

    The form has the strides in elements: of A's rows, B's runs, B's groups and C's rows.
    """
    key, strides = call
    if reason := OPERATION.refusal(key):
        raise InputError(f"no kernel runs {key}: {reason}")
    named, (rows, groups, n, k) = key.as_dict(), sizes_of(key)
    along_k = named["layout"] == "rc"
    runs, length = (n, k) if along_k else (k, n)
    a_row, b_row, b_group, c_row = given = strides or (k, length, n * k, n)
    if any(stride % _VECTOR for stride in given) or (groups > 1 and not b_group):
        raise InputError("the kernels need strides that are positive multiples of 16 bytes")
    a, b, c = (Pointer(at, str(named["dtype"]), FULL_ALIGNMENT) for at in (Slot.A, Slot.B, Slot.C))
    product = GroupedProduct(
        rows, n, k, groups,
        Matrix(a, rows, k, a_row, 0),
        Matrix(b, runs, length, b_row, b_group),
        Matrix(c, rows, n, c_row, 0),
        along_k,
    )  # fmt: skip
    grouping = Grouping(Pointer(Slot.BIAS, "int32", 4), clears=True)
    return TritonPlan((grouped_launch(params, product, grouping, gpu),))
