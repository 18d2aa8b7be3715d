"""cuBLASLt as it is loaded: which instances are its kernels, its version, and its own choice."""

from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module

import torch

from gemmpick.core.instance import Instance
from gemmpick.core.operation import AnyProblem
from gemmpick.kernels import operation_of
from gemmpick.kernels.backends import cublaslt_plan
from gemmpick.kernels.backends.plan import INTERPRETED
from gemmpick.kernels.dense.families.cublaslt import FAMILY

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
def baseline(problem: AnyProblem, device: int) -> Instance | None:
    """The kernel that torch would run. It only improves a prediction, so any failure gives None.

    It is asked for the tightest strides of the problem's alignment, as a range gets one pick.
    """
    with suppress(Exception), torch.cuda.device(device):  # which does nothing for -1
        # The first question makes the library's handle, which may allocate and so end a capture.
        if device in _answered_on or INTERPRETED or not torch.cuda.is_current_stream_capturing():
            if found := operation_of(problem).space.baseline(problem):
                _answered_on.add(device)
            return found
    return None
