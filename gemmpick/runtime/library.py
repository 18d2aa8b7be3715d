"""cuBLASLt as it is loaded: which instances are its kernels, its version, and its own choice."""

from collections.abc import Hashable
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import torch

from gemmpick.core.instance import Instance
from gemmpick.core.key import DENSE
from gemmpick.core.operation import AnyProblem
from gemmpick.kernels import operation_of
from gemmpick.kernels.backends import cublaslt_plan
from gemmpick.kernels.backends.plan import INTERPRETED
from gemmpick.kernels.dense.families.cublaslt import FAMILY
from gemmpick.runtime import hook

TESTED_VERSION = 13, 1

_answered_on: set[int] = set()  # devices


def is_library(instance: Instance) -> bool:
    """Such a kernel is not compiled here, and the library that is loaded may lack it."""
    return instance.family == FAMILY.name


@cache
def is_tested() -> bool:
    """Whether this version's kernels have been checked on a card."""
    with suppress(Exception):  # there is no library to load
        if cublaslt_plan.is_available():
            number = import_module("gemmpick.kernels.backends.cublaslt").lt.get_version()
            return divmod(number // 100, 100) == TESTED_VERSION
    return False


@lru_cache(2**16)
def baseline(problem: AnyProblem, device: int, form: Hashable = None) -> Instance | None:
    """The kernel that torch would run. Any failure to ask gives None.

    With no `form`, it is asked for the tightest strides of the problem's alignment.
    """
    with suppress(Exception), torch.cuda.device(device):  # which does nothing for -1
        # The first question makes the library's handle, which may allocate and so end a capture.
        if device in _answered_on or INTERPRETED or not torch.cuda.is_current_stream_capturing():
            if found := operation_of(problem).space.baseline(problem, form):
                _answered_on.add(device)
            return found
    return None


def why_torch_is_unsafe(problem: Any, device: int, form: Hashable) -> str | None:
    """None unless torch's kernel may drop the end of K on this exact problem and form."""
    if problem.operation != DENSE or not hook.module().is_risky_to_split(problem.k):
        return None
    if problem.dtype == "float32" or problem.variant.scale == "row":  # these get other algorithms
        return None
    # torch copies a preshuffled weight back, and adds a batch's bias in another kernel.
    asked = operation_of(problem).plain_twin(problem)
    asked = asked._replace(bias=problem.bias and problem.batch == 1)
    if kernel := baseline(asked, device, None if problem.variant.preshuffled else form):
        return None if kernel.legality.admits(asked) else "torch's kernel would drop the end of K"
    return "torch's kernel may drop the end of K, and cuBLASLt could not be asked"
