"""Compiles every instance that a card would get, with no GPU, and checks its shared memory.

    python tools/compile_for_card.py A100 L40S --forms 2

An instance has a binary for each form of problem: its layout, dtype, alignment and so on. The most
aligned form comes first, as only aligned loads fill a whole pipeline. Nothing is run.
"""

import argparse
import random
import sys
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from gemmpick.core.dtypes import KERNEL_DTYPES
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR_FAMILY, Instance
from gemmpick.kernels import DENSE, OPERATIONS, operation_named
from gemmpick.kernels.backends.binary import Binary, compiled
from gemmpick.kernels.space import KernelSpace
from gemmpick.selector import cards

PROBLEMS_PER_DTYPE = 3000  # some instances run one sampled problem in 500
MOST_PLANNED = 300  # for each instance


def alignment(binaries: Sequence[Binary]) -> int:
    """The sum of the divisors that the compiler is told of."""
    return sum(value for x in binaries for kind, value in x.parameters if kind != "constexpr")


def most_shared_bytes(
    space: KernelSpace, instance: Instance, problems: Sequence[Any], gpu: Gpu, forms: int
) -> int:
    legal = islice(filter(instance.legality.admits, problems), MOST_PLANNED)
    plans = dict.fromkeys(tuple(space.plan(instance, x, gpu).binaries(gpu)) for x in legal)
    if not (ordered := sorted(plans, key=alignment, reverse=True)):
        raise LookupError("it runs none of the sampled problems")
    chosen = np.linspace(0, len(ordered) - 1, min(forms, len(ordered))).astype(int)
    return max(compiled(each).metadata.shared for at in chosen for each in ordered[at])


def faults_of(operation_name: str, gpu: Gpu, forms: int) -> int:
    operation, faults = operation_named(operation_name), 0
    instances = [
        each
        for each in operation.space.instances()
        if each.legality.fits(gpu) and each.family != VENDOR_FAMILY
        if not operation.space.is_sampled(each)  # a library's are not compiled
    ]
    problems = [
        problem
        for dtype in (KERNEL_DTYPES if operation_name == DENSE else operation.dtypes)
        for problem in operation.sample(PROBLEMS_PER_DTYPE, 0, [dtype])
    ]
    random.Random(0).shuffle(problems)
    for instance in instances:
        try:
            used = most_shared_bytes(operation.space, instance, problems, gpu, forms)
        except Exception as error:  # each stage of the compiler has errors of its own
            fault = f"was not compiled: {error}"
        else:
            # It fits the card by what it declares, so that must be enough.
            if used <= (declared := instance.legality.shared_bytes):
                continue
            fault = f"takes {used:,} bytes of shared memory, and declares {declared:,}"
        print(f"{gpu.name}: {instance.name} {fault}", flush=True)
        faults += 1
    print(f"{gpu.name}, {operation_name}: {faults} faults in {len(instances)} instances")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cards", nargs="+", choices=cards.SHORT_NAMES, metavar="CARD")
    parser.add_argument("--operation", nargs="+", choices=OPERATIONS, default=OPERATIONS)
    parser.add_argument("--forms", type=int, default=1, help="of each instance, at most")
    options = parser.parse_args()
    if options.forms < 1:
        parser.error("--forms must be at least 1")
    gpus = map(cards.named, options.cards)
    faults = [faults_of(name, gpu, options.forms) for gpu in gpus for name in options.operation]
    sys.exit(any(faults))


if __name__ == "__main__":
    main()
