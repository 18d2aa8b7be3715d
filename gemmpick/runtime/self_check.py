"""Checking kernels before their first use, under library versions that have not run on a card."""

from collections.abc import Callable
from itertools import product
from typing import Any

import torch
import triton

from gemmpick.core.errors import UnavailableError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.operation import AnyProblem
from gemmpick.kernels import operation_of
from gemmpick.kernels.backends.plan import INTERPRETED
from gemmpick.runtime import hook, library
from gemmpick.runtime.hook.product import UNSEEN
from gemmpick.runtime.notices import report_failure

POSTPONED = "the pick is not checked yet, and cannot be during a capture: run the call once first"
_TESTED_TORCH, _TESTED_TRITON = "2.11", "3.6"
# The sizes of a small problem, most wanted first. The first sides span several tiles and steps.
_ROWS, _SIDES, _COUNTS = (144, 48, 16, 528, 2064), (384, 64, 16, 1536, 4096), (4, 16, 256)
_COUNT_NAMES = "batch", "groups", "experts", "top_k", "skew"
_LIBRARY_K = 17 * 64  # long enough to split, into shares that cannot be equal

# The kernels and the launcher rest on private interfaces, which have run on a card with these.
is_tested = INTERPRETED or (
    torch.__version__.startswith(f"{_TESTED_TORCH}.")
    and triton.__version__.startswith(f"{_TESTED_TRITON}.")
)
# Why each thing that was checked is not used, or None. Two threads may both check, at no harm.
verdicts: dict[tuple[object, ...], str | None] = {}


def family_failure(instance: Instance, problem: AnyProblem, gpu: Gpu, device: int) -> str | None:
    """Why the instance's family is not used on this kind of problem, such as on fp8.

    Each of cuBLASLt's kernels is separate code, so under another version each is checked alone.
    """

    def is_right() -> bool:
        space, small = operation_of(problem).space, small_problem(instance, problem)
        run = space.plan(instance, small, gpu).runner(gpu)
        return space.trial(small, 1, torch.device(hook.DEVICE)).is_right(run)

    if library.is_library(instance) and not library.is_tested():
        return _verdict(is_right, instance.name, device, operation_of(problem).binary_form(problem))
    return failure(is_right, instance.family, device, problem.kind)


def failure(is_right: Callable[[], bool], family: str, *case: object) -> str | None:
    """Why the family is not used. `is_right` runs once for each case, on the current device."""
    return None if is_tested else _verdict(is_right, family, *case)


def _verdict(is_right: Callable[[], bool], family: str, *case: object) -> str | None:
    if (checked := (family, *case)) in verdicts:
        return verdicts[checked]
    if is_capturing():  # a capture cannot wait for a result
        return POSTPONED
    try:
        fault = None if apart_from_the_program(is_right) else "a wrong result"
    except (UnavailableError, torch.OutOfMemoryError):  # these say nothing about the family
        raise
    except Exception as error:
        fault = f"{type(error).__name__}: {error}"
    verdict = fault and f"the {family} kernels failed their check"
    if verdict:
        versions = f"torch {torch.__version__} and Triton {triton.__version__}"
        cublas = "cuBLAS {}.{}".format(*library.TESTED_VERSION)
        advice = f"Install torch {_TESTED_TORCH}, Triton {_TESTED_TRITON} and {cublas} to use them"
        report_failure(f"{verdict} with {versions} ({fault}). {advice}", "other kernels run")
    verdicts[checked] = verdict
    return verdict


def small_problem(instance: Instance, problem: Any) -> Any:
    """One that the instance can run, with the problem's dtypes, layout and alignment."""
    operation, tried, fitting = operation_of(problem), {}, {}
    if library.is_library(instance):  # which runs only a narrow range of counts of tiles
        fitting = {side: [4 * instance.params[f"block_{side}"] + 16] for side in "mn"}
        fitting["k"] = [_LIBRARY_K]
    for name, size in problem.sizes_by_name.items():
        if name in _COUNT_NAMES:
            tried[name] = [min(size, count) for count in _COUNTS]
        else:  # the remainder of 16 sets the alignment
            usual = _ROWS if name == operation.rows else _SIDES
            tried[name] = [x - -size % 16 for x in (*fitting.get(name, ()), *usual)]
    for sizes in product(*map(dict.fromkeys, tried.values())):
        small = problem.resized(**dict(zip(tried, sizes, strict=True)))
        if instance.legality.admits(small) and not operation.refusal(small):
            return small
    return problem


def apart_from_the_program(work: Callable[[], Any]) -> Any:
    """Its products run on torch, outside the program's autocast, and `coverage` does not count."""
    with torch.autocast(hook.DEVICE, enabled=False), torch.no_grad():
        return hook.call_as(UNSEEN, work)


def is_capturing() -> bool:
    return not INTERPRETED and torch.cuda.is_current_stream_capturing()
