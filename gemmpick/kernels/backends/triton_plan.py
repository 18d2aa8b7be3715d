"""A plan of Triton kernels. They are laid out once, and each call only fills in addresses."""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends import launcher
from gemmpick.kernels.backends.binary import Binary
from gemmpick.kernels.backends.launch import Descriptor, Launch, Pointer, Size, Stride
from gemmpick.kernels.backends.plan import INTERPRETED, Prepared, Runner, allocator

# The interpreter has no dependent launch, its TMA copies do not round, and its fp8 rounds wrongly.
_INTERPRETED_CONSTANTS = {"OVERLAP": False, "TF32_MAPS": False, "INTERPRETED": True}


class TritonPlan(NamedTuple):
    """Its runner reads only the addresses of the operands, so their shapes do not matter."""

    launches: tuple[Launch, ...]
    scratch_bytes: int = 0

    def binaries(self, gpu: Gpu) -> list[Binary]:
        return [Binary.of(launch, gpu.capability) for launch in self.launches]

    def essentials(self, gpu: Gpu) -> object:
        launches = [
            (launch.kernel, launch.grid, launch.values, binary.parameters, binary.options)
            for launch, binary in zip(self.launches, self.binaries(gpu), strict=True)
        ]
        return launches, self.scratch_bytes

    def prepared(self, gpu: Gpu, device: int) -> Prepared:
        if INTERPRETED:
            return Prepared(lambda *addresses: self.interpret(self._tensors_at(addresses)))
        layout = launcher.layout(self.launches, gpu, device)
        return Prepared(launcher.module().START_KERNELS, layout, self.scratch_bytes)

    def runner(self, gpu: Gpu) -> Runner:
        if INTERPRETED:
            return self.interpret
        device = torch.cuda.current_device()
        layout, start = launcher.layout(self.launches, gpu, device), launcher.module().start
        current_stream = torch._C._cuda_getCurrentRawStream
        if not self.scratch_bytes:
            return lambda operands: start(layout, current_stream(device), operands, None)
        # From torch's allocator on each call, which makes it safe across streams and graphs.
        scratch = allocator((self.scratch_bytes,), torch.uint8)
        return lambda operands: start(layout, current_stream(device), operands, scratch())

    def interpret(self, operands: Sequence[torch.Tensor | None]) -> None:
        """Under TRITON_INTERPRET, where kernels take tensors and run on the CPU."""
        if any(isinstance(launch.kernel, triton.JITFunction) for launch in self.launches):
            raise InputError("a Gluon kernel needs a card: TRITON_INTERPRET cannot run it")
        _mend_interpreter()
        scratch = torch.full((self.scratch_bytes,), 255, dtype=torch.uint8)  # all NaN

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

        for launch in self.launches:
            arguments = launch.arguments | _INTERPRETED_CONSTANTS
            launch.kernel[launch.grid](**{name: resolve(x) for name, x in arguments.items()})

    def _tensors_at(self, addresses: Sequence[int]) -> list[torch.Tensor | None]:
        """Each has one element, since the interpreter reads only a tensor's address and dtype."""
        tensors: list[torch.Tensor | None] = [None] * len(addresses)
        for argument in (x for launch in self.launches for x in launch.arguments.values()):
            at = argument.pointer if isinstance(argument, Descriptor) else argument
            if isinstance(at, Pointer) and at.slot < len(addresses) and addresses[at.slot]:
                dtype = getattr(torch, at.dtype)
                memory = (ctypes.c_char * dtype.itemsize).from_address(addresses[at.slot])
                tensors[at.slot] = torch.frombuffer(memory, dtype=dtype)
        return tensors


@cache
def _mend_interpreter() -> None:
    """It spreads a comparison of scalars as integers, which Triton 3.9 then refuses as a mask."""
    from triton.runtime.interpreter import TensorHandle, interpreter_builder

    splat = interpreter_builder.create_splat

    def keeping_truth_values(block_type: Any, scalar: Any) -> Any:
        is_truth = scalar.data.dtype == bool
        return splat(block_type, TensorHandle(scalar.data, tl.int1) if is_truth else scalar)

    interpreter_builder.create_splat = keeping_truth_values
