"""Forward and backward passes of Liger's autotuned operations."""

from collections.abc import Iterator
from functools import partial

import torch

from tools.triton_libraries.inputs import Program, backward, integers, normal, uniform

IMPORTS = ("liger_kernel.ops",)
_VARIANTS = ((2048, 768), (1024, 2816), (4096, 1024), (512, 512))  # hidden and intermediate
_TOKENS = (2048, 256, 8192)


def programs() -> Iterator[Program]:
    for variant, sizes in enumerate(_VARIANTS):
        for run in _experts, _mlp, _dynamic_tanh, _two_bit_product:
            workers = 2 if run is _experts else 1
            yield Program(run.__name__, variant, partial(run, *sizes), _TOKENS, workers)


def _experts(hidden: int, inner: int, tokens: int) -> None:
    from liger_kernel.ops.fused_moe import LigerFusedMoEFunction

    shapes = (tokens, hidden), (16, 2 * inner, hidden), (16, hidden, inner)
    routes = torch.cat([integers(8, tokens, 1), 8 + integers(8, tokens, 1)], 1).int()
    shares = uniform(tokens, 2, dtype=torch.bfloat16).requires_grad_()
    backward(LigerFusedMoEFunction.apply(*(normal(*x, grad=True) for x in shapes), routes, shares))


def _mlp(hidden: int, inner: int, tokens: int) -> None:
    from liger_kernel.ops.mlp import LigerMLPFunction

    shapes = (1, tokens, hidden), (inner, hidden), (inner, hidden), (hidden, inner)
    backward(LigerMLPFunction.apply(*(normal(*shape, grad=True) for shape in shapes)))


def _dynamic_tanh(hidden: int, inner: int, tokens: int) -> None:
    from liger_kernel.ops.dyt import LigerDyTFunction

    shapes = (tokens, hidden + inner), (1,), (hidden + inner,), (hidden + inner,)
    backward(LigerDyTFunction.apply(*(normal(*shape, grad=True) for shape in shapes)))


def _two_bit_product(hidden: int, inner: int, tokens: int) -> None:
    from liger_kernel.ops.experimental.mm_int8int2 import matmul

    packed = integers(255, hidden // 4, inner, dtype=torch.uint8)
    matmul(integers(100, tokens, hidden, dtype=torch.int8), packed)
