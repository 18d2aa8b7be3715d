"""Dense GEMM's fp8 kernels, summing as vLLM's CUTLASS kernel does: with fast accumulation."""

from itertools import product
from typing import Any, NamedTuple

import torch

from gemmpick.core.dtypes import FP8, HALF_DTYPES
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.key import Key
from gemmpick.core.legality import Legality
from gemmpick.core.problem import Problem, Variant
from gemmpick.kernels.backends.plan import Runner
from gemmpick.kernels.block_scaled.problem import as_dense
from gemmpick.kernels.block_scaled.space import LargeTilesOnLargeProblems, bounds_of_key
from gemmpick.kernels.common.call import Call, Slot
from gemmpick.kernels.common.family import Family
from gemmpick.kernels.common.product_trial import Operands, ProductTrial
from gemmpick.kernels.common.tiles import Params
from gemmpick.kernels.dense.families import FAMILIES
from gemmpick.kernels.vllm.borrowing import borrowed, of_vllm
from gemmpick.kernels.vllm.problems import MIXED, ROW, SCALED, SCALES, TENSOR
from gemmpick.kernels.vllm.scaled.operation import OPERATION
from gemmpick.kernels.vllm.scaled.spreading import with_spread_scale

# cuBLASLt's fp8 kernels take no scale for each row, and vLLM's weights are not preshuffled.
_BORROWED = "tiled swapped split_k tma tma_split_k persistent_tma warp_specialised"
_KINDS = OPERATION.kinds(*({"out_dtype": x, "scale": y} for x, y in product(HALF_DTYPES, SCALES)))
_EXAMPLES = (
    OPERATION.problem(m=7, n=1040, k=7168, scale=MIXED),
    OPERATION.problem(m=4096, n=4096, k=656, out_dtype="float16", scale=TENSOR),
)


class ScaledForm(NamedTuple):
    """The matrices are contiguous, and start on 16 bytes."""

    bias: bool = False
    single_scale: Slot = Slot.SCALE_B  # where the scales are mixed


def _dense(key: Key, bias: bool = False) -> Problem:
    named: dict[str, Any] = key.as_dict()
    variant = Variant(TENSOR if named["scale"] == TENSOR else ROW, named["out_dtype"], True)
    return as_dense(key, bias)._replace(variant=variant)


def _plan(family: Family, params: Params, key: Key, form: ScaledForm | None, gpu: Gpu) -> Any:
    bias, single_scale = form or ScaledForm()
    problem = _dense(key, bias)
    plan: Any = family.plan(params, Call.of(problem), gpu)
    if key.as_dict()["scale"] != MIXED:
        return plan
    count = problem.m if single_scale == Slot.SCALE_A else problem.n
    return with_spread_scale(plan, single_scale, count, gpu)


def _legality(instance: Instance) -> Legality | None:
    legality = instance.legality
    if ("rc", FP8) not in (legality.kinds or ()):
        return None
    return legality._replace(kinds=_KINDS, bounds=bounds_of_key(legality.bounds))


def _by_vllm(key: Key) -> Runner:
    of_vllm("_custom_ops")  # which loads the op
    return lambda x: torch.ops._C.cutlass_scaled_mm(x.c, x.a, x.b, x.scale_a, x.scale_b, None)


class ScaledTrial(ProductTrial):
    def __init__(self, key: Key, copies: int, device: torch.device, seed: int = 0) -> None:
        self._scale = key.as_dict()["scale"]
        super().__init__(_dense(key), copies, device, seed)

    @staticmethod
    def memory_needed(problem: Any) -> int:
        return ProductTrial.memory_needed(_dense(problem))

    def _completed(self, plain: Operands, is_exact: bool) -> Operands:
        m = 1 if self._scale == TENSOR else self._problem.m
        n = self._problem.n if self._scale == ROW else 1
        scales = [self._random.uniform(shape, 0.5, 1) for shape in ((m, 1), (1, n))]
        if is_exact:  # 1 or 2, and always 2 where one scale serves the whole tensor
            scales = [(2 * x).round() if x.numel() > 1 else x.fill_(2) for x in scales]
        return plain._replace(scale_a=scales[0], scale_b=scales[1])

    def _for_reference(self, operands: Operands) -> Operands:
        return operands


_FAMILIES = borrowed(
    f"{SCALED}_", map(FAMILIES.__getitem__, _BORROWED.split()), _legality, _plan, _by_vllm
)
SPACE = LargeTilesOnLargeProblems(_FAMILIES, ScaledTrial, _EXAMPLES)
