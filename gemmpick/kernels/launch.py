"""Running a plan: it is bound once, and each call only fills in addresses."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.kernels import launcher
from gemmpick.kernels.binary import Binary
from gemmpick.kernels.plan import Descriptor, Plan, Pointer, Size, Stride

INTERPRETED: bool = triton.knobs.runtime.interpret

# Takes a tuple with a tensor or None for each slot, and reads only their addresses.
Runner = Callable[[Any], object]


class Prepared(NamedTuple):
    """An instance that is ready to run one call, given the address of each slot."""

    # The address of a function in launcher.c. Under TRITON_INTERPRET, a function of the addresses.
    start: int | Callable[..., object]
    layout: bytes = b""
    scratch_bytes: int = 0
    owned: object = None  # what the layout points to


def allocator(
    shape: tuple[int, ...], dtype: torch.dtype, is_cuda: bool = True
) -> Callable[[], torch.Tensor]:
    """Of contiguous tensors on the current device."""
    # What Inductor's generated code allocates with: it goes around the dispatcher.
    guards: Any = torch._C._dynamo.guards
    empty = guards._empty_strided_cuda if is_cuda else guards._empty_strided_cpu
    return partial(empty, shape, torch.empty(shape, device="meta").stride(), dtype)


def plan_runner(plan: Plan, gpu: Gpu) -> Runner:
    """For the current device. Compiles what it must."""
    return _interpreted(plan) if INTERPRETED else _direct(plan, gpu)


def prepared_plan(
    plan: Plan,
    binaries: Sequence[Binary],
    gpu: Gpu,
    device: int,
    operands_at: Callable[[Sequence[int]], object],
) -> Prepared:
    """`operands_at` makes tensors of the addresses, for the interpreter."""
    if INTERPRETED:
        return Prepared(lambda *addresses: _interpreted(plan)(operands_at(addresses)))
    layout = launcher.layout(plan, binaries, gpu, device)
    return Prepared(launcher.module().START_KERNELS, layout, plan.scratch_bytes)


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


def _interpreted(plan: Plan) -> Runner:
    """Under TRITON_INTERPRET, where kernels take tensors and run on the CPU."""
    if any(isinstance(launch.kernel, triton.JITFunction) for launch in plan.launches):
        raise InputError("a Gluon kernel needs a card: TRITON_INTERPRET cannot run it")

    def run(operands: Sequence[torch.Tensor | None]) -> None:
        scratch = torch.full((plan.scratch_bytes,), 255, dtype=torch.uint8)  # all NaN

        def resolve(argument: object) -> object:
            if isinstance(argument, Descriptor):
                base, *geometry = argument
                return TensorDescriptor(resolve(base), *map(list, geometry))
            if isinstance(argument, Pointer):
                dtype = getattr(torch, argument.dtype)
                if argument.slot == len(operands):
                    return scratch[argument.offset :].view(dtype)
                tensor = operands[argument.slot]
                return torch.empty(1, dtype=dtype) if tensor is None else tensor
            return argument.value if isinstance(argument, Size | Stride) else argument

        for launch in plan.launches:
            arguments = {name: resolve(value) for name, value in launch.arguments.items()}
            launch.kernel[launch.grid](**arguments)

    return run
