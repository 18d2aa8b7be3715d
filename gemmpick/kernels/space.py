"""An operation's kernels, as measuring and the runtime see them."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import LARGE_FAMILY, Instance
from gemmpick.kernels.backends.plan import Plan
from gemmpick.kernels.common.family import Family
from gemmpick.kernels.common.trial import Trial
from gemmpick.kernels.digest import digest_of

# A plan depends on no more of a card than its capability and its count of SMs.
_CARD_OF_EXAMPLES = Gpu("example", 90, 132, 0, 0, 0, 0, 0)


class KernelSpace:
    """Each method takes problems of this operation. `VENDOR` stands for torch's way to run one.

    A `form` is what a plan depends on beside the problem, such as strides. None is a trial's form.
    Digests follow the plans for the `examples`, which are problems that never change.
    """

    def __init__(
        self, families: dict[str, Family], trial_type: type[Trial], examples: Sequence[Any]
    ) -> None:
        self.families = families
        self._trial_type, self.examples = trial_type, examples
        self._listed = {x.name: x for family in self.families.values() for x in family.instances}

    def instances(self) -> tuple[Instance, ...]:
        """The instances that are measured and picked."""
        return tuple(self._listed.values())

    def instance_named(self, name: str) -> Instance | None:
        """One whose parameters the name spells, listed or not."""
        spelt = (family.spelt(name) for family in self.families.values())
        listed = self._listed.get(name)
        # A sampled family lists its instances for fewer problems than they can run.
        return (
            listed if listed and not self.is_sampled(listed) else next(filter(None, spelt), listed)
        )

    def plan(self, instance: Instance, problem: Any, gpu: Gpu, form: Any = None) -> Plan:
        """The caller has checked the legality. The vendor's plan takes only a trial's operands."""
        return self.families[instance.family].plan(instance.params, self.call(problem, form), gpu)

    def call(self, problem: Any, form: Any) -> Any:
        """What a family makes a plan for."""
        return problem, form

    def obstacle(self, instance: Instance, form: Any = None) -> str | None:
        """Why the instance cannot run here, even on a problem that its legality admits."""
        family = self.families.get(instance.family)
        return family.obstacle(form) if family else None

    def is_available(self, instance: Instance) -> bool:
        return not self.obstacle(instance)

    def baseline(self, problem: Any, form: Any = None) -> Instance | None:
        """The kernel that the vendor would run on the current device, where that can be asked."""
        return None

    def is_sampled(self, instance: Instance) -> bool:
        """Whether its family is too large to time whole."""
        family = self.families.get(instance.family)
        return family is not None and len(family.instances) > LARGE_FAMILY

    def contenders(self, problem: Any, instances: Iterable[Instance]) -> list[Instance]:
        """The instances that are worth timing on the problem."""
        least = self.least_tile_area(problem)
        legal = (x for x in instances if x.legality.admits(problem) and self.is_available(x))
        return [x for x in legal if not least or _tile_area(x) >= least]

    def least_tile_area(self, problem: Any) -> int:
        """On a large problem, a smaller tile would only take time to measure."""
        return 0

    def digests(self) -> dict[str, str]:
        """Each family's digest. When it changes, stored timings count as those of older code."""
        calls = [self.call(problem, None) for problem in self.examples]
        return {name: _digest(family, calls) for name, family in self.families.items()}

    def memory_needed(self, problem: Any) -> int:
        """The bytes that a trial with one set of operands needs."""
        return self._trial_type.memory_needed(problem)

    def trial(self, problem: Any, copies: int, device: torch.device) -> Trial:
        return self._trial_type(problem, copies, device)

    def binary_class(self, problem: Any) -> object:
        """Problems that agree on this share nearly all their binaries."""
        return problem.kind

    def as_run(self, problem: Any, pick: Callable[[Any], Instance]) -> Any:
        """The problem that a program would run in its place, given these picks."""
        return problem


def _tile_area(instance: Instance) -> float:
    """torch's kernel has no tile, and is always timed."""
    return instance.params.get("block_m", math.inf) * instance.params.get("block_n", 1)


def _digest(family: Family, calls: Sequence[Any]) -> str:
    gpu = _CARD_OF_EXAMPLES
    try:
        plans = [family.plan(params, call, gpu) for params in family.examples for call in calls]
    except (ImportError, AttributeError):  # a Triton that has changed Gluon still runs the others
        plans = []
    return digest_of(plan.essentials(gpu) for plan in plans)
