"""The one way to launch: a family makes a plan for a call, and the plan is compiled and run."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
import triton

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.binary import Binary

INTERPRETED: bool = triton.knobs.runtime.interpret
# The interpreter has no arithmetic in bfloat16.
RUNNABLE_HALVES = (torch.float16,) if INTERPRETED else (torch.bfloat16, torch.float16)

# Takes a tuple with a tensor or None for each slot.
Runner = Callable[[Any], object]


class Prepared(NamedTuple):
    """A plan that is ready for the hook to start, given the address of each slot."""

    # The address of a function in launcher.c. Under TRITON_INTERPRET, a function of the addresses.
    start: int | Callable[..., object]
    layout: bytes = b""
    scratch_bytes: int = 0
    owned: object = None  # what the layout points to


class Plan(Protocol):
    """How an instance runs one call. Making a plan needs no GPU, and compiles nothing.

    `prepared` and `runner` compile and load what they must, for the current device. They raise
    `UnavailableError` where a library has no such kernel for this call.
    """

    def binaries(self, gpu: Gpu) -> list[Binary]:
        """The Triton kernels that it needs, which other processes may compile beforehand."""

    def essentials(self, gpu: Gpu) -> object:
        """All that decides its time, as tuples of plain values and functions, for a digest."""

    def prepared(self, gpu: Gpu, device: int) -> Prepared: ...

    def runner(self, gpu: Gpu) -> Runner: ...


class TorchPlan(NamedTuple):
    """torch's own kernels. Timing captures them in a graph, so `run` may not wait for the card."""

    run: Runner

    def binaries(self, gpu: Gpu) -> list[Binary]:
        return []

    def essentials(self, gpu: Gpu) -> object:
        return self.run

    def prepared(self, gpu: Gpu, device: int) -> Prepared:
        raise TypeError("the hook hands a call back to torch, and does not start torch's kernels")

    def runner(self, gpu: Gpu) -> Runner:
        return self.run


def allocator(
    shape: tuple[int, ...], dtype: torch.dtype, is_cuda: bool = True
) -> Callable[[], torch.Tensor]:
    """A function that makes such a contiguous tensor on the current device."""
    # What Inductor's generated code allocates with: it goes around the dispatcher.
    guards: Any = torch._C._dynamo.guards
    empty = guards._empty_strided_cuda if is_cuda else guards._empty_strided_cpu
    return partial(empty, shape, torch.empty(shape, device="meta").stride(), dtype)
