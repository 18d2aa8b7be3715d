"""Run as a program, outside the interpreter: compile for an H100 that is not there."""

import json
import sys

from gemmpick.kernels.backends.binary import Binary, compiled
from gemmpick.kernels.block_scaled.device.packing import quantise_plan
from gemmpick.kernels.block_scaled.problem import key_of
from gemmpick.kernels.block_scaled.space import SPACE
from gemmpick.selector.cards import H100
from tests.kernels.compile_report import stack_bytes


def described(binary):
    kernel = compiled(binary)
    stack = stack_bytes(kernel)
    return {"shared_bytes": kernel.metadata.shared, "stack_bytes": stack, "ptx": kernel.asm["ptx"]}


if __name__ == "__main__":
    [launch] = quantise_plan(8, 4096, 4096, "bfloat16", H100).launches
    report = {"quantise": described(Binary.of(launch, H100.capability))}
    for instance in SPACE.instances():
        if instance.name in sys.argv[1:]:
            key = key_of(instance.params["block_m"], 1024, 4096)
            report[instance.name] = described(SPACE.plan(instance, key, H100).binaries(H100)[0])
    print(json.dumps(report))
