"""The kernels of the experts, as the measuring process and the runtime see them."""

from functools import cache

import torch

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.key import Key
from gemmpick.kernels.backends.plan import Plan, TorchPlan
from gemmpick.kernels.digest import code_digest
from gemmpick.kernels.experts import by_torch, plans
from gemmpick.kernels.experts.instances import FAMILIES, every_instance
from gemmpick.kernels.experts.operands import ExpertsForm, ExpertsOperands
from gemmpick.kernels.experts.problem import GATE_UP, ExpertsGemm
from gemmpick.kernels.experts.trial import ExpertsTrial
from gemmpick.kernels.grouped.gluon import specialised_planner
from gemmpick.kernels.space import KernelSpace

_OF_A_TRIAL = ExpertsForm()


@cache
def _instances() -> tuple[Instance, ...]:
    return VENDOR, *every_instance()


def _torchs_gate_up(given: ExpertsOperands) -> tuple[torch.Tensor, ...]:
    activation, on_host = _OF_A_TRIAL.activation, given.offsets_on_host
    return by_torch.gate_up(given.a, given.b, given.scale, given.ids, activation, on_host)


def _torchs_down(given: ExpertsOperands) -> tuple[torch.Tensor, ...]:
    a, b, _, scale, _, weights, places, offsets, on_host = given
    return by_torch.down(a, b, scale, weights, places, offsets, on_host), places, offsets


class ExpertsSpace(KernelSpace):
    trial_type = ExpertsTrial

    def instances(self) -> tuple[Instance, ...]:
        return _instances()

    def digests(self) -> dict[str, str]:
        ours = dict.fromkeys(FAMILIES, code_digest(plans.plan, specialised_planner()))
        return {VENDOR.family: code_digest(_torchs_gate_up, _torchs_down)} | ours

    def plan(
        self, instance: Instance, problem: Key, gpu: Gpu, form: ExpertsForm | None = None
    ) -> Plan:
        if instance == VENDOR:
            return TorchPlan(
                _torchs_gate_up if ExpertsGemm.of(problem).gemm == GATE_UP else _torchs_down
            )
        return plans.plan(instance, problem, gpu, form or _OF_A_TRIAL)


SPACE = ExpertsSpace()
