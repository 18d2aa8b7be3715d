"""Running an instance: its plan is bound once, and each call only fills in addresses."""

import copy
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from gemmpick.kernels import FAMILIES
from gemmpick.kernels.binary import Binary, compiled
from gemmpick.kernels.operands import Operands, vendor_product
from gemmpick.kernels.plan import Call, Descriptor, Launch, Plan, Pointer, Size, Slot, Stride
from gemmpick.problem import Gpu, Instance

Runner = Callable[[Operands], object]


def runner(instance: Instance, call: Call, gpu: Gpu) -> Runner:
    """For the current device. Compiles what it must. The caller has checked the legality."""
    planner = FAMILIES[instance.family].plan
    if planner is None:
        return partial(vendor_product, fast_accum=call.problem.variant.fast_accum)
    plan = planner(instance.params, call, gpu)
    return _interpreted(plan) if triton.knobs.runtime.interpret else _direct(plan, gpu)


class _Tiles(NamedTuple):
    """What Triton's launcher reads of a `TensorDescriptor`, without its checks on every call."""

    address: int
    shape: Sequence[int]
    strides: Sequence[int]
    padding: str = "zero"
    round_f32_to_tf32: bool = False

    @property
    def base(self) -> "_Tiles":
        return self

    def data_ptr(self) -> int:
        return self.address


@cache
def _loaded(binary: Binary, device: int) -> Any:
    """A compiled kernel holds the handles of one device, so each device gets its own."""
    kernel = copy.copy(compiled(binary))
    kernel._init_handles()
    return kernel


def _bind(launch: Launch, gpu: Gpu, device: int) -> Callable[[Sequence[int], int], None]:
    kernel = _loaded(Binary.of(launch, gpu.capability), device)
    run, grid = kernel.run, (*launch.grid, 1)
    handles = kernel.function, kernel.packed_metadata, None, None, None
    arguments = [launch.arguments[name] for name in launch.kernel.arg_names]
    fixed = [x.value if isinstance(x, Size | Stride) else x for x in arguments]
    pointers = [(i, x.slot, x.offset) for i, x in enumerate(arguments) if isinstance(x, Pointer)]
    descriptors = [(i, *x) for i, x in enumerate(arguments) if isinstance(x, Descriptor)]

    def start(addresses: Sequence[int], stream: int) -> None:
        values = fixed.copy()
        for position, slot, offset in pointers:
            values[position] = addresses[slot] + offset
        for position, pointer, shape, strides, _ in descriptors:
            values[position] = _Tiles(addresses[pointer.slot] + pointer.offset, shape, strides)
        run(*grid, stream, *handles, *values)

    return start


def _direct(plan: Plan, gpu: Gpu) -> Runner:
    device = torch.cuda.current_device()
    starts = [_bind(launch, gpu, device) for launch in plan.launches]
    scratch_bytes = plan.scratch_bytes
    current_stream = torch._C._cuda_getCurrentRawStream

    def run(operands: Operands) -> None:
        addresses = [0 if tensor is None else tensor.data_ptr() for tensor in operands]
        if scratch_bytes:
            # From torch's allocator on each call, which makes it safe across streams and graphs.
            scratch = operands.c.new_empty(scratch_bytes, dtype=torch.uint8)
            addresses.append(scratch.data_ptr())
        stream = current_stream(device)
        for start in starts:
            start(addresses, stream)

    return run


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
