"""The operands of `grouped_mm`, and the plan that runs an instance on them."""

from typing import NamedTuple

import torch

from gemmpick.core.dtypes import FULL_ALIGNMENT
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.key import Key
from gemmpick.kernels.backends.launch import Matrix, Pointer
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.common.call import Slot
from gemmpick.kernels.grouped.device.gemm import Grouping, grouped_launch
from gemmpick.kernels.grouped.operation import sizes_of
from gemmpick.kernels.grouped.product import GroupedProduct
from gemmpick.kernels.grouped.sizes import beyond_kernels

_VECTOR = FULL_ALIGNMENT // 2


class GroupedOperands(NamedTuple):
    """In the slots of dense GEMM."""

    a: torch.Tensor
    b: torch.Tensor
    c: torch.Tensor
    offsets: torch.Tensor
    offsets_on_host: torch.Tensor | None = None  # for torch's kernels, in a trial
    unused: None = None


class Strides(NamedTuple):
    """In elements, each a multiple of 8. Every matrix starts on 16 bytes."""

    a_row: int
    b_row: int  # from one run of adjacent elements to the next, in either layout
    b_group: int
    c_row: int


def refusal(key: Key) -> str | None:
    rows, groups, n, k = sizes_of(key)
    return beyond_kernels(rows, groups, n, k, _VECTOR)


def plan(
    instance: Instance, key: Key, gpu: Gpu, strides: tuple[int, ...] | None = None
) -> TritonPlan:
    """With no `Strides`, for packed matrices. Rows of C after the last offset become zeros."""
    if reason := refusal(key):
        raise InputError(f"{instance} cannot run {key}: {reason}")
    named, (rows, groups, n, k) = key.as_dict(), sizes_of(key)
    along_k = named["layout"] == "rc"
    runs, length = (n, k) if along_k else (k, n)
    given = Strides(*(strides or (k, length, n * k, n)))
    if any(stride % _VECTOR for stride in given) or (groups > 1 and not given.b_group):
        raise InputError(f"{instance} needs strides that are positive multiples of 16 bytes")
    a, b, c = (Pointer(at, str(named["dtype"]), FULL_ALIGNMENT) for at in (Slot.A, Slot.B, Slot.C))
    product = GroupedProduct(
        rows, n, k, groups,
        Matrix(a, rows, k, given.a_row, 0),
        Matrix(b, runs, length, given.b_row, given.b_group),
        Matrix(c, rows, n, given.c_row, 0),
        along_k,
    )  # fmt: skip
    grouping = Grouping(Pointer(Slot.BIAS, "int32", 4), clears=True)
    return TritonPlan((grouped_launch(instance.params, product, grouping, gpu),))
