"""The kernels of block-scaled GEMM, as the measuring process and the runtime see them."""

from collections.abc import Iterable

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.key import Key
from gemmpick.kernels.backends.plan import Plan, TorchPlan
from gemmpick.kernels.block_scaled.device.gemm import BlockForm, block_plan
from gemmpick.kernels.block_scaled.families import INSTANCES
from gemmpick.kernels.block_scaled.problem import as_dense
from gemmpick.kernels.block_scaled.trial import BlockTrial
from gemmpick.kernels.block_scaled.vendor import torch_product
from gemmpick.kernels.digest import code_digest
from gemmpick.kernels.grouped.gluon import specialised_planner
from gemmpick.kernels.space import KernelSpace

_LARGE_FLOPS = 1e11  # from which, with many rows, a small tile only takes time to measure
_MANY_ROWS, _LARGE_TILE = 512, 64 * 128


class BlockScaledSpace(KernelSpace):
    trial_type = BlockTrial

    def instances(self) -> tuple[Instance, ...]:
        return INSTANCES

    def digests(self) -> dict[str, str]:
        ours = code_digest(block_plan, BlockForm.of, specialised_planner())
        return {x.family: code_digest(torch_product) if x == VENDOR else ours for x in INSTANCES}

    def plan(
        self, instance: Instance, problem: Key, gpu: Gpu, form: BlockForm | None = None
    ) -> Plan:
        if instance == VENDOR:
            return TorchPlan(lambda operands: torch_product(*operands))
        return block_plan(instance.params, problem, gpu, form or BlockForm.of(problem))

    def contenders(self, problem: Key, instances: Iterable[Instance]) -> list[Instance]:
        legal, dense = super().contenders(problem, instances), as_dense(problem)
        if dense.flops < _LARGE_FLOPS or dense.m < _MANY_ROWS:
            return legal
        return [
            x
            for x in legal
            if x == VENDOR or x.params["block_m"] * x.params["block_n"] >= _LARGE_TILE
        ]


SPACE = BlockScaledSpace()
