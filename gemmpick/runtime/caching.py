"""Filling the disk cache on a machine with no GPU, for a program that will have no compiler."""

from collections.abc import Iterator, Sequence
from itertools import filterfalse, product
from pathlib import Path

import triton

from gemmpick.core.dtypes import FULL_ALIGNMENT
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.problem import Problem, default_variant
from gemmpick.engines import workload_in
from gemmpick.kernels import operation_of
from gemmpick.kernels.backends import launcher
from gemmpick.kernels.backends.binary import Binary
from gemmpick.kernels.backends.plan import INTERPRETED
from gemmpick.kernels.dense.space import SPACE
from gemmpick.kernels.native import BuildError
from gemmpick.runtime import hook, ranking, settings, warming
from gemmpick.runtime.library import is_library
from gemmpick.selector import cards
from gemmpick.workloads.model_config import TRANSFORMERS

# Between them, every aligned instance is legal, and K is split by a little and by a lot.
_SIZES = list(product((1, 8, 64, 512, 4096), (128, 4096, 50257), (16, 256, 16384), [1]))
_SIZES += [(8, 8, 16, 1024)]


def fill(
    workload: Sequence[Path],
    layouts: Sequence[str],
    dtypes: Sequence[str],
    card_name: str | None,
    selector: Path | None,
    engine: str = TRANSFORMERS,
    tensor_parallel: int = 1,
) -> Iterator[str]:
    """Compile a workload's picks at every M, or else every instance. Yields lines for the user."""
    if INTERPRETED:
        raise InputError("nothing compiles while TRITON_INTERPRET is set")
    settings.configure(selector=selector)
    own = [each.file.gpu for each in settings.current.selectors.values()]
    if not (gpu := cards.named(card_name, own) if card_name else (*own, cards.H100)[0]):
        raise InputError(f"unknown card {card_name!r}: use one of {', '.join(cards.SHORT_NAMES)}")
    if workload:
        found = workload_in(
            engine, workload, layout=layouts[0], dtype=dtypes[0], tensor_parallel=tensor_parallel
        )
        yield from (f"note: {note}" for note in found.notes)
        layers, binaries = [(settings.problem_of(x.problem), x.forms) for x in found.entries], set()
    else:
        layers = []
        binaries = {each for kind in product(layouts, dtypes) for each in every_binary(*kind, gpu)}
    try:
        hook.build()
        launcher.build()
    except BuildError as error:
        raise InputError(str(error)) from None
    problems = warming.at_every_m(problem for problem, _ in layers)
    binaries |= warming.needed(problems, gpu, forms=warming.forms_of(layers))
    if failed := len(binaries - warming.compile_all(binaries)):
        raise InputError(f"{failed} of {len(binaries)} kernels did not compile")
    folder = triton.knobs.cache.dir
    yield f"The runtime and {len(binaries)} kernels for the {gpu.name} are in {folder}"


def every_binary(layout: str, dtype: str, gpu: Gpu) -> set[Binary]:
    """Of every dense instance, for aligned inputs."""
    binaries = set()
    instances = list(filter(SPACE.is_available, filterfalse(is_library, SPACE.instances())))
    variants = {default_variant(dtype)._replace(tf32=x) for x in (False, dtype == "float32")}
    for (m, n, k, batch), bias, variant in product(_SIZES, (False, True), variants):
        problem = Problem.checked(m, n, k, batch, layout, dtype, bias, None, variant)
        operation = operation_of(problem)
        if min(problem.packed_alignment[:2]) == FULL_ALIGNMENT and not operation.refusal(problem):
            for instance in instances:
                if not ranking.why_illegal(instance, problem, gpu):
                    binaries |= warming.binaries_of(instance, problem, gpu)
    if not binaries:
        raise InputError(f"there are no kernels for {dtype} in layout {layout} on the {gpu.name}")
    return binaries
