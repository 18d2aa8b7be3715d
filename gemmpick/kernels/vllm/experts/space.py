"""The kernels of the experts, on ids of 32 bits as vLLM has them."""

import math

import torch

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.key import Key
from gemmpick.core.legality import Legality
from gemmpick.kernels.backends.plan import Plan, Runner
from gemmpick.kernels.common.family import Family
from gemmpick.kernels.common.tiles import Params
from gemmpick.kernels.experts import space as lender
from gemmpick.kernels.experts.operands import ExpertsForm
from gemmpick.kernels.experts.operation import OPERATION as OWN
from gemmpick.kernels.experts.problem import GATE_UP
from gemmpick.kernels.experts.trial import ExpertsTrial
from gemmpick.kernels.space import KernelSpace
from gemmpick.kernels.vllm.borrowing import borrowed
from gemmpick.kernels.vllm.experts.baseline import half_for
from gemmpick.kernels.vllm.problems import EXPERTS, in_vllm

USUAL_FORM = ExpertsForm(ids_are_int64=False)
# Of the result's norm. In fp8, vLLM rounds the scales of the input to powers of two.
_VLLMS_ERROR, _VLLMS_FP8_ERROR = 0.02, 0.1


class VllmExpertsTrial(ExpertsTrial):
    def __init__(self, key: Key, copies: int, device: torch.device, seed: int = 0) -> None:
        super().__init__(key, copies, device, seed)
        self._key = key
        self.sets = [each._replace(ids=each.ids.int()) for each in self.sets]

    def prepare(self) -> None:
        super().prepare()
        for operands in self.sets:
            half_for(self._key, operands)

    def is_right(self, run: Runner, rounds_once: bool = True) -> bool:
        """vLLM's kernels, which round more than once, also keep the rows in their own order."""
        if rounds_once:
            return super().is_right(run)
        operands, (exact, _) = self.sets[0], self._reference
        operands.c.fill_(math.nan)
        run(operands)
        found = operands.c.float()
        if self._gemm.gemm == GATE_UP:
            found = found[half_for(self._key, operands).row_of_pair]
            exact = exact[operands.places.long()]
        allowed = _VLLMS_FP8_ERROR if self._gemm.is_scaled else _VLLMS_ERROR
        return bool((found - exact).norm() <= allowed * exact.norm())


def _plan(family: Family, params: Params, key: Key, form: ExpertsForm | None, gpu: Gpu) -> Plan:
    return family.plan(params, (key, form or USUAL_FORM), gpu)


def _legality(instance: Instance) -> Legality:
    own, new = f"operation={OWN.name}", f"operation={EXPERTS}"
    kinds = tuple((x, words.replace(own, new)) for x, words in instance.legality.kinds or ())
    return instance.legality._replace(kinds=kinds)


def _by_vllm(key: Key) -> Runner:
    return lambda operands: half_for(key, operands).run(operands)


_FAMILIES = borrowed("vllm_", lender.SPACE.families.values(), _legality, _plan, _by_vllm)
SPACE = KernelSpace(_FAMILIES, VllmExpertsTrial, [in_vllm(each) for each in lender.SPACE.examples])
