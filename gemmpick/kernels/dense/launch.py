"""Binding an instance of dense GEMM to a call."""

import ctypes
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from gemmpick.core.dtypes import FULL_ALIGNMENT
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.kernels.binary import Binary
from gemmpick.kernels.dense.call import Call, Slot
from gemmpick.kernels.dense.families import FAMILIES
from gemmpick.kernels.dense.operands import Operands, as_matrices, operands_for, vendor_product
from gemmpick.kernels.launch import Prepared, Runner, plan_runner, prepared_plan


def prepared(
    instance: Instance,
    call: Call,
    gpu: Gpu,
    device: int,
    allowed: set[Binary] | None = None,
) -> Prepared | None:
    """For the current device. Compiles what it must, or gives None if that is not `allowed`."""
    family = FAMILIES[instance.family]
    if family.prepare:
        return family.prepare(instance.params, call, device)
    assert family.plan is not None
    plan = family.plan(instance.params, call, gpu)
    binaries = [Binary.of(launch, gpu.capability) for launch in plan.launches]
    if allowed is not None and not allowed.issuperset(binaries):
        return None
    return prepared_plan(plan, binaries, gpu, device, partial(_operands_at, call=call))


def runner(instance: Instance, call: Call, gpu: Gpu) -> Runner:
    """For the current device. Compiles what it must. The caller has checked the legality.

    The operands give only addresses, and `call` says how the matrices lie there. So B may come as
    a weight, N by K, and A with any leading dimensions.
    """
    family = FAMILIES[instance.family]
    if family.bind:
        return _of_library(family.bind(instance.params, call, gpu), call, family.is_available())
    if family.plan is None:
        by_torch = partial(vendor_product, fast_accum=call.problem.variant.fast_accum)
        return _on_matrices(by_torch, call)
    plan = family.plan(instance.params, call, gpu)
    return plan_runner(plan, gpu)


def _on_matrices(run: Runner, call: Call) -> Runner:
    """For torch's product, which reads the operands' shapes."""
    return lambda operands: run(as_matrices(operands, call))


def _of_library(run: Runner, call: Call, is_available: bool) -> Runner:
    """`run` calls torch's product where its library is missing, or the bias is not aligned."""
    by_torch = _on_matrices(run, call)
    if not is_available:
        return by_torch

    def with_bias(operands: Any) -> object:
        return (by_torch if operands.bias.data_ptr() % FULL_ALIGNMENT else run)(operands)

    return with_bias if call.problem.bias else run


def _operands_at(addresses: Sequence[int], call: Call) -> Operands:
    def at(slot: Slot, count: int, dtype: torch.dtype) -> Any:
        memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(addresses[slot])
        return torch.frombuffer(memory, dtype=dtype)

    return operands_for(call, at)
