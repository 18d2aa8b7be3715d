"""Filling the disk cache on a machine with no GPU, for a program that will have no compiler."""

from collections.abc import Iterable
from itertools import product

from gemmpick import kernels
from gemmpick.kernels import launcher
from gemmpick.kernels.operands import vendor_refusal
from gemmpick.kernels.plan import Call
from gemmpick.problem import Gpu, InputError, Problem, default_variant
from gemmpick.runtime import choice, hook, self_check, settings, warming

# Between them, every aligned instance is legal, and K is split by a little and by a lot.
_SIZES = list(product((1, 8, 64, 512, 4096), (128, 4096, 50257), (256, 16384)))


def fill(gpu: Gpu, workload: Iterable[Problem], kinds: Iterable[tuple[str, str]]) -> int:
    """The picks for a workload at every M, and every instance for these layouts and dtypes."""
    hook.build()
    launcher.build()
    usable = {each for each in map(settings.problem_of, workload) if not vendor_refusal(each)}
    binaries = warming.needed(warming.at_every_m({x for x in usable if all(x[1:4])}), gpu)
    runs = [(each, self_check.PROBLEM) for each in self_check.instances(gpu)]
    for (layout, dtype), sizes, bias in product(kinds, _SIZES, (False, True)):
        problem = Problem.checked(*sizes, 1, layout, dtype, bias, None, default_variant(dtype))
        is_aligned = min(problem.packed_alignment[:2]) == 16 and not vendor_refusal(problem)
        runs += [
            (x, problem)
            for x in kernels.space()
            if is_aligned and not choice.obstacle(x, problem, gpu)
        ]
    for instance, problem in runs:
        binaries.update(kernels.binaries(instance, Call.of(problem), gpu))
    if failed := len(binaries - warming.compile_all(binaries)):
        raise InputError(f"{failed} of {len(binaries)} kernels did not compile")
    return len(binaries)
