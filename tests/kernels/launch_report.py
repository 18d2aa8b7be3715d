"""Run as a program, outside the interpreter: what our launcher and Triton's hand to the driver.

Ours rests on Triton's private calling convention. Here both run over the stand-in driver in
TRITON_LIBCUDA_PATH, and the parameters are read as the kernel's PTX declares them.
"""

import ctypes
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch
import triton
from triton.backends.nvidia.driver import CudaDriver
from triton.experimental.gluon.language import NVMMASharedLayout
from triton.experimental.gluon.nvidia import hopper
from triton.tools.tensor_descriptor import TensorDescriptor

from gemmpick.collect.collector import contenders
from gemmpick.kernels import operation_named, operation_of
from gemmpick.kernels.backends.binary import compiled
from gemmpick.kernels.backends.launch import Descriptor, Pointer, Size, Stride
from gemmpick.kernels.dense import families
from gemmpick.kernels.dense.space import SPACE
from gemmpick.selector.cards import H100
from tests.kernels.compile_report import PROBLEMS
from tests.kinds import one_of_each_kind

STREAM = 77
BYTES = {"u32": 4, "u64": 8, "b8": 128}
OnLaunch = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_uint64), ctypes.POINTER(ctypes.c_void_p))
driver = ctypes.CDLL(Path(os.environ["TRITON_LIBCUDA_PATH"], "libcuda.so.1"))
integer = partial(ctypes.c_int.in_dll, driver)


def declared_bytes(binary):
    entry = re.search(r"\.entry \w+\((.*?)\)", compiled(binary).asm["ptx"], re.DOTALL)[1]
    return [BYTES[kind] for kind in re.findall(r"\.param (?:\.align \d+ )?\.(\w+)", entry)]


class Case:
    def __init__(self, instance, problem):
        space = operation_of(problem).space
        self.plan = space.plan(instance, problem, H100)
        self.binaries = self.plan.binaries(H100)
        self.sets = space.trial(problem, 2, torch.device("cpu")).sets
        self.scratch = torch.empty(self.plan.scratch_bytes, dtype=torch.uint8)

        def allocate(shape, strides, dtype):
            assert (shape, dtype) == (self.scratch.shape, torch.uint8)
            return self.scratch

        torch._C._dynamo.guards._empty_strided_cuda = allocate
        self.ours = self.plan.runner(H100)

    def tritons(self, operands):
        tensors = *operands, self.scratch

        def resolve(argument, is_gluon):
            if isinstance(argument, Descriptor):
                pointer, *geometry = argument
                memory = tensors[pointer.slot]
                if pointer.offset or memory is self.scratch:
                    memory = memory[pointer.offset :].view(getattr(torch, pointer.dtype))
                if is_gluon:
                    layout = NVMMASharedLayout(128, 8 * memory.itemsize, rank=len(geometry[0]))
                    return hopper.TensorDescriptor(memory, *map(list, geometry), layout)
                return TensorDescriptor(memory, *map(list, geometry))
            if isinstance(argument, Pointer):
                tensor = tensors[argument.slot]
                return 0 if tensor is None else tensor.data_ptr() + argument.offset
            return argument.value if isinstance(argument, Size | Stride) else argument

        for launch, binary in zip(self.plan.launches, self.binaries, strict=True):
            kernel = launch.kernel
            arguments = (resolve(launch.arguments[x], kernel.is_gluon()) for x in kernel.arg_names)
            compiled(binary)[*launch.grid, 1](*arguments, stream=STREAM)

    def seen_by_driver(self, run):
        """Of three calls: with some addresses, with others, and with the first ones again."""
        sizes, seen = list(map(declared_bytes, self.binaries)), []

        @OnLaunch
        def on_launch(configuration, parameters):
            declared = enumerate(sizes[len(seen) % len(sizes)])
            values = [ctypes.string_at(parameters[i], size).hex() for i, size in declared]
            seen.append([configuration[:11], values])

        hook = ctypes.c_void_p.in_dll(driver, "on_launch")
        hook.value = ctypes.cast(on_launch, ctypes.c_void_p).value
        for operands in (*self.sets, self.sets[0]):
            run(operands)
        hook.value = None
        return seen


def error_of(run, result):
    integer(result).value = 700
    try:
        run()
    except RuntimeError as error:
        return str(error)
    finally:
        integer(result).value = 0


def compared(case):
    with ThreadPoolExecutor(1) as thread:  # which starts with no context
        ours = thread.submit(case.seen_by_driver, case.ours).result()
    return {"ours": ours, "tritons": case.seen_by_driver(case.tritons)}


def errors(case):
    """`case` has tensor maps, and has not yet run. A map that failed must not be cached."""
    run = partial(case.ours, case.sets[0])
    return [error_of(run, result) for result in ("map_result", "map_result", "launch_result")]


if __name__ == "__main__":
    torch.cuda.current_device = lambda: 0
    torch.cuda.get_device_capability = lambda device: (9, 0)
    torch._C._cuda_getCurrentRawStream = lambda device: STREAM
    triton.runtime.driver.set_active(CudaDriver())
    jobs = {
        each.family: (each, problem)
        for problem in map(
            PROBLEMS.get, ("tf32", "tall fp8", "tiny", "unaligned", "aligned", "preshuffled")
        )
        for each in one_of_each_kind(contenders(problem, families.space()))
        if not SPACE.is_sampled(each)
    }
    jobs["tf32"] = SPACE.instance_named("tma_64x64x32_s6_w4_fp32"), PROBLEMS["tf32"]
    layer = {"tokens": 64, "top_k": 2, "experts": 2, "hidden": 256, "intermediate": 128}
    for operation, name, sizes in (
        ("grouped_mm", "tma_64x128x64_s3_w4", {"rows": 64, "groups": 2, "n": 128, "k": 64}),
        ("experts", "tma_64x128x64_s3_w4", layer),
        ("block_scaled_mm", "warp_specialised_128x128x128_s6_w8_p1", dict.fromkeys("mnk", 256)),
    ):
        own = operation_named(operation)
        jobs[operation] = own.space.instance_named(f"{operation}_{name}"), own.problem(**sizes)
    report = {"errors": errors(Case(*jobs["tma"]))}
    report["families"] = {family: compared(Case(*job)) for family, job in jobs.items()}
    print(json.dumps(report))
