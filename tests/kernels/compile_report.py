"""Run as a program, outside the interpreter: compile for a card that is not there."""

import json
import sys

from gemmpick.collect.collector import contenders
from gemmpick.core.problem import Problem, Variant
from gemmpick.kernels.binary import compiled
from gemmpick.kernels.dense import families
from gemmpick.kernels.dense.call import Call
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
}

if __name__ == "__main__":
    gpu, problem = H100._replace(capability=int(sys.argv[1])), PROBLEMS[sys.argv[2]]
    fitting = [each for each in contenders(problem, families.space()) if each.legality.fits(gpu)]
    report = {}
    for instance in one_of_each_kind(fitting):
        built = [compiled(each) for each in families.binaries(instance, Call.of(problem), gpu)]
        report[instance.name] = {
            "spare_bytes": instance.legality.shared_bytes - max(k.metadata.shared for k in built),
            "ptx": "".join(each.asm["ptx"] for each in built),
        }
    print(json.dumps(report))
