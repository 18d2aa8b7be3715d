"""Filling the disk cache on a machine with no GPU, for a program that will have no compiler."""

from collections.abc import Iterable
from itertools import product

from gemmpick.core.dtypes import FULL_ALIGNMENT
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.operation import AnyProblem
from gemmpick.core.problem import Problem, default_variant
from gemmpick.kernels import operation_of
from gemmpick.kernels.backends import launcher
from gemmpick.kernels.backends.binary import Binary
from gemmpick.runtime import hook, ranking, settings, warming

# Between them, every aligned instance is legal, and K is split by a little and by a lot.
_SIZES = list(product((1, 8, 64, 512, 4096), (128, 4096, 50257), (16, 256, 16384), [1]))
_SIZES += [(8, 8, 16, 1024)]


def fill(gpu: Gpu, workload: Iterable[AnyProblem], kinds: Iterable[tuple[str, str]]) -> int:
    """The picks for a workload at every M, and every instance for these layouts and dtypes."""
    binaries = {binary for kind in kinds for binary in every_binary(*kind, gpu)}
    hook.build()
    launcher.build()
    binaries |= warming.needed(warming.at_every_m(map(settings.problem_of, workload)), gpu)
    if failed := len(binaries - warming.compile_all(binaries)):
        raise InputError(f"{failed} of {len(binaries)} kernels did not compile")
    return len(binaries)


def every_binary(layout: str, dtype: str, gpu: Gpu) -> set[Binary]:
    """Of every dense instance, for aligned inputs."""
    binaries = set()
    variants = {default_variant(dtype)._replace(tf32=x) for x in (False, dtype == "float32")}
    for (m, n, k, batch), bias, variant in product(_SIZES, (False, True), variants):
        problem = Problem.checked(m, n, k, batch, layout, dtype, bias, None, variant)
        operation = operation_of(problem)
        if min(problem.packed_alignment[:2]) == FULL_ALIGNMENT and not operation.refusal(problem):
            for instance in filter(operation.space.is_available, operation.space.instances()):
                if not ranking.why_illegal(instance, problem, gpu):
                    binaries |= warming.binaries_of(instance, problem, gpu)
    if not binaries:
        raise InputError(f"there are no kernels for {dtype} in layout {layout} on the {gpu.name}")
    return binaries
