"""Loading a kernel of cuBLASLt ahead of time. Only a launch does that, and it takes about 4 ms."""

from contextlib import suppress

import torch

from gemmpick.core.errors import UnavailableError
from gemmpick.core.instance import Instance
from gemmpick.core.operation import AnyProblem
from gemmpick.kernels import operation_of
from gemmpick.runtime import hook, self_check
from gemmpick.runtime.selectors import card_of

launched: set[tuple[Instance, object, int]] = set()


def launch_once(instance: Instance, problem: AnyProblem, device: int) -> None:
    """On scratch operands of a small problem with the same binary, on the current device."""
    operation = operation_of(problem)
    binary = instance, operation.binary_form(problem), device
    if binary in launched or self_check.is_capturing():
        return
    launched.add(binary)
    small, gpu = self_check.small_problem(instance, problem), card_of(device)
    with suppress(UnavailableError):  # then the program's own call loads it
        run = operation.space.plan(instance, small, gpu).runner(gpu)
        run(operation.space.trial(small, 1, torch.device(hook.DEVICE)).sets[0])
