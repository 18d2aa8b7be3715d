"""The tensors of `experts`: whether they are right, and whether our kernels take them."""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from gemmpick.core.dtypes import FP8_BY_CHANNEL, FULL_ALIGNMENT
from gemmpick.core.key import Key
from gemmpick.kernels.backends.plan import RUNNABLE_HALVES
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.kernels.experts.by_torch import is_by_channel
from gemmpick.kernels.experts.operation import OPERATION, SIZES
from gemmpick.kernels.experts.problem import GEMMS
from gemmpick.kernels.grouped.product import SCALE_BLOCK
from gemmpick.runtime import eager, hook, ops

FP8_DTYPE = torch.float8_e4m3fn
NEEDS_GRADIENTS = "the call needs gradients"
_FLOATS = torch.bfloat16, torch.float16, torch.float32, torch.float64
_INTEGERS = torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8
_DIMENSIONS = 2, 3, 3, 2, 2, 3, 3, 2, 2  # of each of the `Tensors`


class Tensors(NamedTuple):
    x: Tensor
    gate_up: Tensor
    down: Tensor
    expert_ids: Tensor
    expert_weights: Tensor
    gate_up_scale: Tensor | None
    down_scale: Tensor | None
    gate_up_bias: Tensor | None = None
    down_bias: Tensor | None = None


def mistake(given: Tensors) -> str | None:
    """What is wrong with an argument, by its name."""
    x, gate_up, down, ids, weights, gate_up_scale, down_scale, gate_up_bias, down_bias = given
    for name, tensor, sides in zip(Tensors._fields, given, _DIMENSIONS, strict=True):
        if tensor is None and name.endswith(("_scale", "_bias")):
            continue
        if not isinstance(tensor, Tensor):
            return f"{name} must be a tensor, not {type(tensor).__name__}"
        if tensor.dim() != sides or tensor.layout != torch.strided:
            return f"{name} must be a dense tensor of {sides} dimensions, not {list(tensor.shape)}"
        if tensor.device != x.device:
            return f"{name} must be on {x.device}, as x is, not on {tensor.device}"
    (tokens, hidden), (experts, rows, length) = x.shape, gate_up.shape
    if not experts or rows % 2 or length != hidden:
        return f"gate_up must be [experts, 2 * intermediate, {hidden}], not {list(gate_up.shape)}"
    if down.shape != (experts, hidden, rows // 2):
        return f"down must be {[experts, hidden, rows // 2]}, not {list(down.shape)}"
    if ids.shape[0] != tokens or ids.dtype not in _INTEGERS:
        return f"expert_ids must be [{tokens}, top_k] integers, not {_described(ids)}"
    if weights.shape != ids.shape or weights.dtype not in _FLOATS:
        return f"expert_weights must be {list(ids.shape)} floats, not {_described(weights)}"
    if x.dtype not in _FLOATS:
        return f"x must be a float of 16 bits or more, not {x.dtype}"
    if gate_up.dtype not in (x.dtype, FP8_DTYPE):
        return f"gate_up must be {x.dtype}, as x is, or {FP8_DTYPE}, not {gate_up.dtype}"
    if down.dtype != gate_up.dtype:
        return f"down must be {gate_up.dtype}, as gate_up is, not {down.dtype}"
    for name, bias, length in (("gate_up", gate_up_bias, rows), ("down", down_bias, hidden)):
        if bias is not None and (bias.shape != (experts, length) or bias.dtype != x.dtype):
            return f"{name}_bias must be {[experts, length]} of {x.dtype}, not {_described(bias)}"
    by_channel = is_by_channel(gate_up, gate_up_scale)
    first = _mistake_in_scale("gate_up", gate_up, gate_up_scale, by_channel)
    return first or _mistake_in_scale("down", down, down_scale, by_channel)


def _mistake_in_scale(
    name: str, matrices: Tensor, scale: Tensor | None, by_channel: bool
) -> str | None:
    if matrices.dtype != FP8_DTYPE:
        return None if scale is None else f"{name}_scale is only for a {name} of {FP8_DTYPE}"
    experts, rows, length = matrices.shape
    blocks = experts, ceil_div(rows, SCALE_BLOCK), ceil_div(length, SCALE_BLOCK)
    wanted = (experts, rows, 1) if by_channel else blocks
    if scale is not None and scale.shape == wanted and scale.dtype == torch.float32:
        return None
    found = None if scale is None else _described(scale)
    return (
        f"{name}_scale must be float32, not {found}: {list(blocks)} where both scales are for "
        f"128x128 blocks, or {[experts, rows, 1]} where both are for rows"
    )


def _described(tensor: Tensor) -> str:
    return f"{list(tensor.shape)} of {tensor.dtype}"


def is_traced() -> bool:
    """Whether a compiler, a tracer or a dispatch mode is watching. They see only ops."""
    return (
        is_dynamo_compiling() or torch.jit.is_tracing() or torch._C._len_torch_dispatch_stack() > 0
    )


def obstacle(given: Tensors) -> str | None:
    """Why only torch can run the call. torch.compile knows all this as it traces."""
    x, present = given.x, [each for each in given if each is not None]
    if x.device.type != hook.DEVICE:
        return f"the tensors are on the {x.device.type} device"
    if x.dtype not in RUNNABLE_HALVES:
        return f"there are no kernels for {x.dtype} here"
    if not (ops.takes(x, given.gate_up) and all(eager.is_plain(each) for each in present)):
        return "gemmpick is disabled, or the tensors are not plain ones"
    if torch.is_grad_enabled() and any(each.requires_grad for each in present):
        return NEEDS_GRADIENTS
    return None


def obstacle_in_memory(given: Tensors) -> str | None:
    """Why the kernels cannot read the matrices, which are too large to copy on each call."""
    for name, matrices in zip(GEMMS, given[1:3], strict=True):
        assert matrices is not None
        batch, row, step = matrices.stride()
        starts = matrices.data_ptr() | (batch | row) * matrices.itemsize
        if step != 1 or not (batch and row) or starts % FULL_ALIGNMENT:
            return f"the rows of {name} are not contiguous, or do not start on 16 bytes"
    if any(each is not None and each.is_neg() for each in given):
        return "a tensor is a negated view"
    return None


def packed(rows: Tensor) -> Tensor:
    if rows.is_contiguous() and not rows.data_ptr() % FULL_ALIGNMENT:
        return rows
    return rows.clone(memory_format=torch.contiguous_format)


def keys_of(given: Tensors) -> tuple[Key, ...]:
    x, gate_up, down, ids = given.x, given.gate_up, given.down, given.expert_ids
    dtype = FP8_BY_CHANNEL if is_by_channel(gate_up, given.gate_up_scale) else gate_up.dtype
    return keys_for((*ids.shape, *down.shape), dtype, x.dtype)


@lru_cache(2**14)
def keys_for(
    sizes: tuple[int, ...], dtype: torch.dtype | str, out_dtype: torch.dtype
) -> tuple[Key, ...]:
    """Both GEMMs' keys. Any dtypes pass, so that `coverage` can show a call that torch runs."""
    named = dict(zip(SIZES, sizes, strict=True)) | {"operation": OPERATION.name, "skew": 0}
    dtypes = {"dtype": dtype, "out_dtype": out_dtype}
    named |= {name: str(each).removeprefix("torch.") for name, each in dtypes.items()}
    return tuple(Key.checked(named | {"gemm": gemm}) for gemm in GEMMS)
