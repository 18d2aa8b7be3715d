"""Running an instance: its plan is bound once, and each call only fills in addresses."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from gemmpick.kernels import FAMILIES, launcher
from gemmpick.kernels.binary import Binary
from gemmpick.kernels.operands import Operands, Runner, as_matrices, operands_for, vendor_product
from gemmpick.kernels.plan import Call, Descriptor, Plan, Pointer, Size, Slot, Stride
from gemmpick.problem import FULL_ALIGNMENT, Gpu, Instance

INTERPRETED: bool = triton.knobs.runtime.interpret


class Prepared(NamedTuple):
    """An instance that is ready to run one call, given the address of each `Slot`."""

    # The address of a function in launcher.c. Under TRITON_INTERPRET, a function of the addresses.
    start: int | Callable[..., object]
    layout: bytes = b""
    scratch_bytes: int = 0
    owned: object = None  # what the layout points to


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
    if INTERPRETED:
        return Prepared(lambda *addresses: _interpreted(plan)(_operands_at(addresses, call)))
    layout = launcher.layout(plan, binaries, gpu, device)
    return Prepared(launcher.module().START_KERNELS, layout, plan.scratch_bytes)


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
    return _interpreted(plan) if INTERPRETED else _direct(plan, gpu)


def allocator(
    shape: tuple[int, ...], dtype: torch.dtype, is_cuda: bool = True
) -> Callable[[], torch.Tensor]:
    """Of contiguous tensors on the current device."""
    # What Inductor's generated code allocates with: it goes around the dispatcher.
    guards: Any = torch._C._dynamo.guards
    empty = guards._empty_strided_cuda if is_cuda else guards._empty_strided_cpu
    return partial(empty, shape, torch.empty(shape, device="meta").stride(), dtype)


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


def _direct(plan: Plan, gpu: Gpu) -> Runner:
    device = torch.cuda.current_device()
    binaries = [Binary.of(launch, gpu.capability) for launch in plan.launches]
    launches, start = launcher.layout(plan, binaries, gpu, device), launcher.module().start
    current_stream = torch._C._cuda_getCurrentRawStream
    if not plan.scratch_bytes:
        return lambda operands: start(launches, current_stream(device), operands, None)
    # From torch's allocator on each call, which makes it safe across streams and graphs.
    scratch = allocator((plan.scratch_bytes,), torch.uint8)
    return lambda operands: start(launches, current_stream(device), operands, scratch())


def _operands_at(addresses: Sequence[int], call: Call) -> Operands:
    def at(slot: Slot, count: int, dtype: torch.dtype) -> Any:
        memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(addresses[slot])
        return torch.frombuffer(memory, dtype=dtype)

    return operands_for(call, at)


def _interpreted(plan: Plan) -> Runner:
    """Under TRITON_INTERPRET, where kernels take tensors and run on the CPU."""

    def run(operands: Operands) -> None:
        scratch = operands.c.new_full((plan.scratch_bytes,), 255, dtype=torch.uint8)  # all NaN
        tensors = [operands.c if tensor is None else tensor for tensor in operands]

        def resolve(argument: object) -> object:
            if isinstance(argument, Descriptor):
                base, *geometry = argument
                return TensorDescriptor(resolve(base), *map(list, geometry))
            if isinstance(argument, Pointer) and argument.slot == Slot.SCRATCH:
                return scratch[argument.offset :].view(getattr(torch, argument.dtype))
            if isinstance(argument, Pointer):
                return tensors[argument.slot]
            return argument.value if isinstance(argument, Size | Stride) else argument

        for launch in plan.launches:
            arguments = {name: resolve(value) for name, value in launch.arguments.items()}
            launch.kernel[launch.grid](**arguments)

    return run
