"""Run as a program, outside the interpreter: the PTX of a quantising kernel for some cards."""

import json
import sys

from gemmpick.kernels.backends.binary import compiled
from gemmpick.kernels.block_scaled.device.packing import quantise_plan
from gemmpick.selector import cards

if __name__ == "__main__":
    report = {}
    for name in sys.argv[1:]:
        gpu = cards.named(name)
        [binary] = quantise_plan(64, 256, 256, "bfloat16", gpu).binaries(gpu)
        report[name] = compiled(binary).asm["ptx"]
    print(json.dumps(report))
