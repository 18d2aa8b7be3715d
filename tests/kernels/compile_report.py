"""Run as a program, outside the interpreter: compile for a card that is not there.

Takes a capability, a problem, and any families to compile in full in place of one of each kind.
"""

import json
import re
import subprocess
import sys
import tempfile

import triton

from gemmpick.collect.collector import contenders
from gemmpick.core.problem import Problem, Variant
from gemmpick.kernels.backends.binary import compiled
from gemmpick.kernels.dense import families
from gemmpick.kernels.dense.space import SPACE
from gemmpick.selector.cards import H100
from tests.kinds import one_of_each_kind

PROBLEMS = {
    "aligned": Problem(1, 1000, 4104, bias=True),
    "unaligned": Problem(17, 1001, 4097, 2, "cr", "float16"),
    "fp8": Problem(8, 1024, 4096, dtype="float8_e4m3fn", variant=Variant("row", "bfloat16")),
    "preshuffled": Problem(
        8, 1024, 4096, dtype="float8_e4m3fn", variant=Variant("row", "bfloat16", preshuffled=True)
    ),
    "fp32": Problem(8, 1024, 4096, dtype="float32"),
    "tf32": Problem(8, 1024, 4096, dtype="float32", variant=Variant(tf32=True)),
    "tiny": Problem(8, 8, 16, 1000, bias=True),
    "tall fp8": Problem(300, 1024, 4096, dtype="float8_e4m3fn", variant=Variant("row", "bfloat16")),
    "fast fp8": Problem(
        300,
        1024,
        4096,
        dtype="float8_e4m3fn",
        variant=Variant("tensor", "float16", True, False, True),
    ),
}


def stack_bytes(kernel):
    """Registers that were spilled take stack."""
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name]
        )
    return int(re.search(rb"STACK:(\d+)", usage)[1])


if __name__ == "__main__":
    gpu, problem = H100._replace(capability=int(sys.argv[1])), PROBLEMS[sys.argv[2]]
    fitting = [each for each in contenders(problem, families.space()) if each.legality.fits(gpu)]
    fitting = [
        each for each in fitting if not SPACE.is_sampled(each)
    ]  # a library's are not compiled
    of_families = [each for each in fitting if each.family in sys.argv[3:]]
    report = {}
    for instance in of_families or one_of_each_kind(fitting):
        built = [compiled(each) for each in SPACE.plan(instance, problem, gpu).binaries(gpu)]
        report[instance.name] = {
            "spare_bytes": instance.legality.shared_bytes - max(k.metadata.shared for k in built),
            "stack_bytes": max(map(stack_bytes, built)),
            "tma": "tma" in instance.params,
            "ptx": "".join(each.asm["ptx"] for each in built),
        }
    print(json.dumps(report))
