"""Running an instance: its plan is bound once, and each call only fills in addresses."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from gemmpick.kernels import FAMILIES
from gemmpick.kernels.launcher import layout, starter
from gemmpick.kernels.operands import Operands, Runner, as_matrices, vendor_product
from gemmpick.kernels.plan import Call, Descriptor, Plan, Pointer, Size, Slot, Stride
from gemmpick.problem import FULL_ALIGNMENT, Gpu, Instance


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
    return _interpreted(plan) if triton.knobs.runtime.interpret else _direct(plan, gpu)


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
    launches, start = layout(plan, gpu.capability, device), starter()
    current_stream = torch._C._cuda_getCurrentRawStream
    if not plan.scratch_bytes:
        return lambda operands: start(launches, current_stream(device), operands, None)
    # From torch's allocator on each call, which makes it safe across streams and graphs.
    scratch = allocator((plan.scratch_bytes,), torch.uint8)
    return lambda operands: start(launches, current_stream(device), operands, scratch())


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
