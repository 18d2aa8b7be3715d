"""The kernels of dense GEMM, as the measuring process sees them."""

from collections.abc import Callable, Iterable

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.problem import Problem
from gemmpick.core.quantities import quantities
from gemmpick.kernels.backends.plan import Plan
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.dense import families
from gemmpick.kernels.dense.operands import DenseForm
from gemmpick.kernels.dense.operation import OPERATION
from gemmpick.kernels.dense.panels import is_worth_shuffling
from gemmpick.kernels.dense.sampling import GIANT
from gemmpick.kernels.dense.trial import DenseTrial
from gemmpick.kernels.space import KernelSpace

_SHORTLIST_TILE = 128 * 128


class DenseSpace(KernelSpace):
    trial_type = DenseTrial

    def instances(self) -> tuple[Instance, ...]:
        return families.space()

    def digests(self) -> dict[str, str]:
        return families.family_digests()

    def plan(
        self, instance: Instance, problem: Problem, gpu: Gpu, form: DenseForm | None = None
    ) -> Plan:
        call = Call.of(problem, form.strides if form else None)
        return families.FAMILIES[instance.family].plan(instance.params, call, gpu)

    def instance_named(self, name: str) -> Instance | None:
        return families.named().get(name)

    def binary_class(self, problem: Problem) -> object:
        call = Call.of(problem)
        return problem.kind, call.a.pointer, call.b.pointer, call.c.pointer

    def obstacle(self, instance: Instance, form: DenseForm | None = None) -> str | None:
        family = families.FAMILIES.get(instance.family)
        return family.obstacle(form or DenseForm()) if family else None

    def as_run(self, problem: Problem, pick: Callable[[Problem], Instance]) -> Problem:
        """`preshuffle` leaves a weight plain where the picks would gain nothing."""
        if problem.variant.preshuffled and not is_worth_shuffling(problem.n, problem.k, pick):
            return OPERATION.plain_twin(problem)
        return problem

    def contenders(self, problem: Problem, instances: Iterable[Instance]) -> list[Instance]:
        numbers = quantities(problem)
        legal = [
            x for x in instances if x.legality.admits(problem, numbers) and self.is_available(x)
        ]
        if not is_giant(problem):
            return legal
        # Small tiles would take seconds here. A thin problem cannot fill a large one, though.
        least = min(_SHORTLIST_TILE, 128 * min(problem.m, problem.n))
        return [each for each in legal if _tile_area(each) >= least]


def is_giant(problem: Problem) -> bool:
    return problem.flops > 2 * GIANT


def _tile_area(instance: Instance) -> int:
    params = instance.params
    return params["block_m"] * params["block_n"] if "block_m" in params else _SHORTLIST_TILE


SPACE = DenseSpace()
