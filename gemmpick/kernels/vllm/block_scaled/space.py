"""The kernels of block-scaled GEMM, on scales that lie as vLLM has them."""

from typing import Any

import torch
from torch import Tensor

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.key import Key
from gemmpick.core.legality import Legality
from gemmpick.kernels.backends.plan import Plan, Runner
from gemmpick.kernels.block_scaled import space as lender
from gemmpick.kernels.block_scaled.device.gemm import BlockForm
from gemmpick.kernels.block_scaled.problem import BLOCK, as_dense
from gemmpick.kernels.block_scaled.trial import BlockTrial
from gemmpick.kernels.common.family import Family
from gemmpick.kernels.common.product_trial import Operands
from gemmpick.kernels.common.rounding import ceil_div, round_up
from gemmpick.kernels.common.tiles import Params
from gemmpick.kernels.vllm.block_scaled.operation import OPERATION
from gemmpick.kernels.vllm.borrowing import borrowed, of_vllm
from gemmpick.kernels.vllm.problems import CUTLASS, DEEP_GEMM

_KINDS = OPERATION.kinds(
    {"out_dtype": "bfloat16", "baseline": DEEP_GEMM},
    {"out_dtype": "bfloat16", "baseline": CUTLASS},
    {"out_dtype": "float16", "baseline": CUTLASS},
)
_EXAMPLES = (
    OPERATION.problem(m=7, n=1088, k=7168),
    OPERATION.problem(m=4096, n=4096, k=656, out_dtype="float16", baseline=CUTLASS),
)
_SCALES_ON_16_BYTES = 4


def _usual_form(key: Key) -> BlockForm:
    """The scales lie as vLLM's kernel takes them with no copy."""
    m, n, k = as_dense(key)[:3]
    step = round_up(m, _SCALES_ON_16_BYTES) if key.as_dict()["baseline"] == DEEP_GEMM else m
    return BlockForm((k, k, n), (1, step), (1, ceil_div(k, BLOCK)))


def _plan(family: Family, params: Params, key: Key, form: BlockForm | None, gpu: Gpu) -> Plan:
    return family.plan(params, (key, form or _usual_form(key)), gpu)


def _legality(instance: Instance) -> Legality:
    return instance.legality._replace(kinds=_KINDS)


def _by_vllm(key: Key) -> Runner:
    of_vllm("_custom_ops")  # which loads the op
    if key.as_dict()["baseline"] == CUTLASS:
        return lambda x: torch.ops._C.cutlass_scaled_mm(x.c, x.a, x.b, x.scale_a, x.scale_b, None)
    multiply = of_vllm("utils.deep_gemm").fp8_gemm_nt
    return lambda x: multiply((x.a, x.scale_a), (x.b.t(), x.scale_b.t()), x.c)


class VllmBlockTrial(BlockTrial):
    def __init__(self, key: Key, copies: int, device: torch.device, seed: int = 0) -> None:
        self._form = _usual_form(key)
        super().__init__(key, copies, device, seed)

    def _completed(self, plain: Operands, is_exact: bool) -> Operands:
        given: Any = super()._completed(plain, is_exact)
        blocks = given.scale_a.shape[1]
        return given._replace(
            scale_a=_in_strides(given.scale_a, self._form.scale_a),
            scale_b=_in_strides(given.scale_b[:blocks], self._form.scale_b),
        )


def _in_strides(scales: Tensor, strides: tuple[int, ...]) -> Tensor:
    memory = scales.new_zeros(strides[1] * scales.shape[1])
    return memory.as_strided(scales.shape, strides).copy_(scales)


_FAMILIES = borrowed("vllm_", lender.SPACE.families.values(), _legality, _plan, _by_vllm)
SPACE = lender.LargeTilesOnLargeProblems(_FAMILIES, VllmBlockTrial, _EXAMPLES)
