"""What the measuring process asks of an operation's kernels."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import torch

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.kernels.binary import Binary
from gemmpick.kernels.launch import INTERPRETED, Runner, plan_runner
from gemmpick.kernels.plan import Plan


class Trial(Protocol):
    """Operands for one problem, and the check of a result against a wider reference."""

    @property
    def sets(self) -> Sequence[Any]:
        """Of operands. They share no memory, so that no call finds its inputs in the cache."""

    def prepare(self) -> None:
        """Makes the references that the first check would."""

    def is_right(self, run: Runner, rounds_once: bool = True) -> bool:
        """Whether `run` writes all of its output, and right. torch may round more than once."""


class KernelSpace:
    """Each method takes problems of this operation. `VENDOR` stands for torch's way to run one."""

    def instances(self) -> tuple[Instance, ...]:
        raise NotImplementedError

    def digests(self) -> dict[str, str]:
        """Of each family's code. Stored timings are dropped when it changes."""
        raise NotImplementedError

    def refusal(self, problem: Any) -> str | None:
        """Why the problem cannot be measured on any card."""
        raise NotImplementedError

    def memory_needed(self, problem: Any) -> int:
        """Bytes, for a trial of one set."""
        raise NotImplementedError

    def trial(self, problem: Any, copies: int, device: torch.device) -> Trial:
        raise NotImplementedError

    def plan(self, instance: Instance, problem: Any, gpu: Gpu) -> Plan | None:
        """On a trial's operands. None for torch's kernel, or a library's."""
        raise NotImplementedError

    def vendor_runner(self, problem: Any) -> Runner:
        """It is captured in a CUDA graph, so it may not wait for the card."""
        raise NotImplementedError

    def runner(self, instance: Instance, problem: Any, gpu: Gpu) -> Runner:
        plan = None if instance == VENDOR else self.plan(instance, problem, gpu)
        return plan_runner(plan, gpu) if plan else self.vendor_runner(problem)

    def binaries(self, instance: Instance, problem: Any, gpu: Gpu) -> list[Binary]:
        plan = None if instance == VENDOR else self.plan(instance, problem, gpu)
        return [Binary.of(launch, gpu.capability) for launch in plan.launches] if plan else []

    def binary_class(self, problem: Any) -> object:
        """Problems that agree on this share nearly all their binaries."""
        return problem.kind

    def is_available(self, instance: Instance) -> bool:
        """False where its family needs a package that is missing, or Gluon and a card."""
        return not (INTERPRETED and instance.family.endswith("warp_specialised"))

    def as_run(self, problem: Any, pick: Callable[[Any], Instance]) -> Any:
        """The problem that a program would run in its place, given these picks."""
        return problem

    def contenders(self, problem: Any, instances: Iterable[Instance]) -> list[Instance]:
        """Those that are worth timing on the problem."""
        return [x for x in instances if x.legality.admits(problem) and self.is_available(x)]
