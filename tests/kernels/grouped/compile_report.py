"""Run as a program, outside the interpreter: compile for a card that is not there."""

import json
import sys

from gemmpick.kernels import operation_named
from gemmpick.kernels.backends.binary import compiled
from gemmpick.selector.cards import H100
from tests.kernels.compile_report import stack_bytes

if __name__ == "__main__":
    operation = operation_named(sys.argv[1])
    key, gpu = (
        operation.problem(**json.loads(sys.argv[2])),
        H100._replace(capability=int(sys.argv[3])),
    )
    named, report = {each.name: each for each in operation.space.instances()}, {}
    for name in sys.argv[4:]:
        built = [
            compiled(each) for each in operation.space.plan(named[name], key, gpu).binaries(gpu)
        ]
        report[name] = {
            "spare_bytes": named[name].legality.shared_bytes
            - max(k.metadata.shared for k in built),
            "stack_bytes": max(map(stack_bytes, built)),
            "ptx": "".join(each.asm["ptx"] for each in built),
        }
    print(json.dumps(report))
