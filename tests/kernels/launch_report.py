"""Run as a program, outside the interpreter: what the direct launch hands to the driver.

The launch rests on Triton's private calling convention. Here Triton's real launcher runs, over the
stand-in driver in TRITON_LIBCUDA_PATH, and the parameters are read as the kernel's PTX declares.
"""

import ctypes
import json
import os
import re
from pathlib import Path

import torch
import triton
from triton.backends.nvidia.driver import CudaDriver

from gemmpick import kernels
from gemmpick.collect.collector import contenders
from gemmpick.collect.trial import Trial
from gemmpick.kernels.binary import compiled
from gemmpick.kernels.launch import runner
from gemmpick.kernels.plan import Call, Descriptor, Pointer, Size, Slot, Stride
from gemmpick.problem import ITEM_BYTES
from gemmpick.selector.cards import H100
from tests.kernels.compile_report import PROBLEMS
from tests.kinds import one_of_each_kind

STREAM = 77
INTEGERS = {"u32": ctypes.c_uint32, "u64": ctypes.c_uint64}
OnLaunch = ctypes.CFUNCTYPE(
    None,
    ctypes.POINTER(ctypes.c_uint),
    ctypes.c_void_p,
    ctypes.c_int,
    ctypes.POINTER(ctypes.c_void_p),
)


def declared(binary):
    entry = re.search(r"\.entry \w+\((.*?)\)", compiled(binary).asm["ptx"], re.DOTALL)[1]
    return re.findall(r"\.param (?:\.align \d+ )?\.(\w+)", entry)


def read(kind, address):
    if kind in INTEGERS:
        return INTEGERS[kind].from_address(address).value
    return list((ctypes.c_uint64 * 6).from_address(address))


def planned(launch, addresses):
    values = []
    for argument in map(launch.arguments.get, launch.kernel.arg_names):
        if isinstance(argument, Size | Stride):
            values.append(argument.value)
        elif isinstance(argument, Pointer):
            values.append(addresses[argument.slot] + argument.offset)
        elif isinstance(argument, Descriptor):
            pointer, shape, strides, _ = argument
            steps = [stride * ITEM_BYTES[pointer.dtype] for stride in strides[-2::-1]]
            values.append([addresses[pointer.slot] + pointer.offset, *shape[::-1], *steps])
            values += *shape, *strides
    return [[*launch.grid, 1, 32 * launch.warps], STREAM, 1, [*values, 0, 0]]  # Triton's scratch


def launches(driver, instance, problem):
    call, scratch = Call.of(problem), torch.empty(1)
    [operands] = Trial(call, 1, torch.device("cpu")).sets
    operands.c.new_empty = lambda *_, **__: scratch
    addresses = {Slot(i): 0 if x is None else x.data_ptr() for i, x in enumerate(operands)}
    addresses[Slot.SCRATCH] = scratch.data_ptr()
    kinds, seen = list(map(declared, kernels.binaries(instance, call, H100))), []

    @OnLaunch
    def on_launch(geometry, stream, overlaps, parameters):
        values = [read(kind, parameters[i]) for i, kind in enumerate(kinds[len(seen)])]
        seen.append([geometry[:4], stream, overlaps, values])

    pointer = ctypes.cast(on_launch, ctypes.c_void_p)
    ctypes.c_void_p.in_dll(driver, "on_launch").value = pointer.value
    runner(instance, call, H100)(operands)
    plan = kernels.FAMILIES[instance.family].plan(instance.params, call, H100)
    return {"seen": seen, "planned": [planned(each, addresses) for each in plan.launches]}


if __name__ == "__main__":
    library = ctypes.CDLL(Path(os.environ["TRITON_LIBCUDA_PATH"], "libcuda.so.1"))
    torch.cuda.current_device = lambda: 0
    torch.cuda.get_device_capability = lambda device: (9, 0)
    torch._C._cuda_getCurrentRawStream = lambda device: STREAM
    triton.runtime.driver.set_active(CudaDriver())
    jobs = {
        each.family: (each, problem)
        for problem in map(PROBLEMS.get, ("unaligned", "aligned", "preshuffled"))
        for each in one_of_each_kind(contenders(problem, kernels.space()))
    }
    print(json.dumps({family: launches(library, *job) for family, job in jobs.items()}))
