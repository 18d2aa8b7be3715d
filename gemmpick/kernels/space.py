"""What the measuring process asks of an operation's kernels."""

from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from typing import Any

import torch

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.kernels import operation_of
from gemmpick.kernels.backends.binary import Binary
from gemmpick.kernels.backends.plan import INTERPRETED, Plan, Runner
from gemmpick.kernels.common.trial import Trial


class KernelSpace:
    """Each method takes problems of this operation. `VENDOR` stands for torch's way to run one."""

    trial_type: type[Trial]

    def instances(self) -> tuple[Instance, ...]:
        raise NotImplementedError

    def digests(self) -> dict[str, str]:
        """Of each family's code. Stored timings are dropped when it changes."""
        raise NotImplementedError

    def refusal(self, problem: Any) -> str | None:
        return operation_of(problem).refusal(problem)

    def memory_needed(self, problem: Any) -> int:
        return self.trial_type.memory_needed(problem)

    def trial(self, problem: Any, copies: int, device: torch.device) -> Trial:
        return self.trial_type(problem, copies, device)

    def plan(self, instance: Instance, problem: Any, gpu: Gpu, form: Any = None) -> Plan:
        """`form` is what it depends on beside the problem, such as strides. None is a trial's."""
        raise NotImplementedError

    def runner(self, instance: Instance, problem: Any, gpu: Gpu) -> Runner:
        return self.plan(instance, problem, gpu).runner(gpu)

    def binaries(self, instance: Instance, problem: Any, gpu: Gpu) -> list[Binary]:
        return self.plan(instance, problem, gpu).binaries(gpu)

    @cached_property
    def families(self) -> Collection[str]:
        return {each.family for each in self.instances()}

    def instance_named(self, name: str) -> Instance | None:
        return next((each for each in self.instances() if each.name == name), None)

    def binary_class(self, problem: Any) -> object:
        """Problems that agree on this share nearly all their binaries."""
        return problem.kind

    def obstacle(self, instance: Instance, form: Any = None) -> str | None:
        """Why the instance cannot run here, even on a problem that its legality admits."""
        is_gluon = instance.family.endswith("warp_specialised")
        return "Gluon needs a card" if INTERPRETED and is_gluon else None

    def is_available(self, instance: Instance) -> bool:
        return not self.obstacle(instance)

    def as_run(self, problem: Any, pick: Callable[[Any], Instance]) -> Any:
        """The problem that a program would run in its place, given these picks."""
        return problem

    def contenders(self, problem: Any, instances: Iterable[Instance]) -> list[Instance]:
        """Those that are worth timing on the problem."""
        return [x for x in instances if x.legality.admits(problem) and self.is_available(x)]
