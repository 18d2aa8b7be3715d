"""Products of random normal data, whose first rows can be run alone and on any instance.

Outputs are float16 where they can be, as bfloat16 rounds away more of a difference.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

import gemmpick
from gemmpick.core.dtypes import FP8
from gemmpick.core.instance import Instance
from gemmpick.core.problem import Problem, Variant
from gemmpick.kernels import operation_named, operation_of
from gemmpick.kernels.block_scaled.problem import key_of
from gemmpick.kernels.common.trial import RandomTensors
from gemmpick.kernels.dense.panels import shuffled
from gemmpick.kernels.experts.problem import DOWN, GATE_UP, ExpertsGemm
from gemmpick.kernels.experts.trial import random_matrices
from gemmpick.runtime import hook, ranking
from gemmpick.runtime.ranges import with_rows
from gemmpick.selector.cards import H100

TILED, TILED_FP8 = "experts_tiled_64x128x64_s3_w4", "experts_tiled_64x128x128_s3_w4_fp8"
ROWS = 1, 8, 72, 128, 520, 2048
Run = Callable[[int, Instance | None], Tensor]


class Case:
    def __init__(self, problem: Any, make: Callable[[Any, RandomTensors], Run]) -> None:
        self.problem, self._make = with_rows(problem, ROWS[-1]), make
        self.space = operation_of(problem).space

    @cached_property
    def run(self) -> Run:
        """Takes a count of rows, and an instance or None for the pick."""
        return self._make(self.problem, RandomTensors(torch.device(hook.DEVICE)))

    def legal_rows(self, instance: Instance) -> list[int]:
        # A lone row is aligned and in layout "r", whatever the rest of its matrix is.
        is_odd = isinstance(own := self.problem, Problem) and (
            own.alignment or own.layout[0] == "c"
        )
        return [
            m for m in ROWS[bool(is_odd) :] if not ranking.why_illegal(instance, self.at(m), H100)
        ]

    def at(self, rows: int) -> Any:
        return with_rows(self.problem, rows)


def _dense(problem: Problem, random: RandomTensors) -> Run:
    (most, n, k, batch), (scale, _, fast_accum, tf32, preshuffled) = problem.sizes, problem.variant
    lead, padding = [batch] * (batch > 1), int(bool(problem.alignment))
    a = random.normal((*lead, most, k + padding), problem.dtype)[..., :k]
    b = random.normal((*lead, n, k), problem.dtype).mT
    b = b.contiguous() if problem.layout[1] == "r" else b
    bias = random.normal([n], problem.out_dtype) if problem.bias else None
    of_a, of_b = random.uniform((most, 1), 0.5, 1), random.uniform((1, n), 0.5, 1)
    b = shuffled(b) if preshuffled else b

    def run(m: int, instance: Instance | None) -> Tensor:
        rows = a[..., :m, :]
        rows = rows.mT.contiguous().mT if problem.layout[0] == "c" else rows
        if scale != "none":
            scales = (of_a[:m], of_b) if scale == "row" else (of_a[0, 0], of_b[0, 0])
            options = {"bias": bias, "fast_accum": fast_accum, "instance": instance}
            dtype = getattr(torch, problem.out_dtype)
            return gemmpick.scaled_mm(rows, b, *scales, out_dtype=dtype, **options)
        torch.backends.cuda.matmul.allow_tf32 = tf32
        try:
            if lead:
                return gemmpick.matmul(rows, b, instance=instance).transpose(0, 1)
            return gemmpick.linear(rows, b.t(), bias, instance=instance)
        finally:
            torch.backends.cuda.matmul.allow_tf32 = False

    return run


def _block_scaled(key: Any, random: RandomTensors, has_bias: bool) -> Run:
    most, n, k = (key.as_dict()[side] for side in "mnk")
    a, b, blocks = random.normal((most, k), FP8), random.normal((n, k), FP8).t(), -(-k // 128)
    of_a, of_b = random.uniform((most, blocks), 0.5, 1), random.uniform((blocks, n // 128), 0.5, 1)
    options = {"bias": random.normal([n], "float16") if has_bias else None, "out_dtype": torch.half}
    return lambda m, x: gemmpick.scaled_mm(a[:m], b, of_a[:m], of_b, **options, instance=x)


def _grouped(key: Any, random: RandomTensors) -> Run:
    most, n, k, dtype, layout = (key.as_dict()[x] for x in ("rows", "n", "k", "dtype", "layout"))
    a, b = random.normal((most, k), dtype), random.normal((4, n, k), dtype).mT
    b = b.contiguous() if layout == "rr" else b
    ends = torch.tensor([3, 40, 300, most], dtype=torch.int32, device=a.device)
    return lambda m, instance: gemmpick.grouped_mm(a[:m], b, ends.clamp(max=m), instance=instance)


def _updated(key: Any, random: RandomTensors) -> Run:
    most, n, k, batch = (key.as_dict()[x] for x in ("m", "n", "k", "batch"))
    addend, a, b = (random.normal((batch, *x), "float16") for x in ((most, n), (most, k), (k, n)))

    def run(m: int, instance: Instance | None) -> Tensor:
        gemmpick.configure(pins={with_rows(key, m): instance.name} if instance else {})
        with gemmpick.enable():
            return torch.baddbmm(addend[:, :m].contiguous(), a[:, :m], b, alpha=0.3).transpose(0, 1)

    return run


def _experts(key: Any, random: RandomTensors, activation: str) -> Run:
    """The instance runs the key's GEMM, and the general one runs the other."""
    gemm = ExpertsGemm.of(key)
    gate_up, of_gate_up = random_matrices(gemm._replace(gemm=GATE_UP), random)
    down, of_down = random_matrices(gemm._replace(gemm=DOWN), random)
    x = random.normal((gemm.tokens, gemm.hidden), gemm.out_dtype)
    weights, ids = random.uniform((gemm.tokens, gemm.experts), 0, 1).topk(gemm.top_k)
    options = {"gate_up_scale": of_gate_up, "down_scale": of_down, "activation": activation}
    general = TILED_FP8 if gemm.is_scaled else TILED

    def run(m: int, instance: Instance | None) -> Tensor:
        pair = instance and ((instance, general) if gemm.gemm == GATE_UP else (general, instance))
        return gemmpick.experts(
            x[:m], gate_up, down, ids[:m], weights[:m], **options, instance=pair
        )

    return run


def dense(dtype: str = "float16", n: int = 4096, k: int = 4104, **details: Any) -> Case:
    """By default, K ends in a part of every kernel's step."""
    return Case(Problem(1, n, k, dtype=dtype, **details), _dense)


def fp8(scale: str, bias: bool = False, n: int = 4096, k: int = 4112, **flags: bool) -> Case:
    return dense(FP8, n, k, bias=bias, variant=Variant(scale, "float16", **flags))


def block_scaled(bias: bool = False, n: int = 4096, k: int = 4112) -> Case:
    return Case(key_of(1, n, k, "float16"), partial(_block_scaled, has_bias=bias))


def grouped(layout: str = "rc", n: int = 4096, k: int = 4104) -> Case:
    named = {"rows": 1, "groups": 4, "n": n, "k": k, "dtype": "float16", "layout": layout}
    return Case(operation_named("grouped_mm").problem(**named), _grouped)


def updated() -> Case:
    named = {"m": 1, "n": 1024, "k": 104, "batch": 4, "dtype": "float16"}
    return Case(operation_named("low_rank_update").problem(**named), _updated)


def experts(gemm: str, dtype: str = "float16", activation: str = "silu", side: int = 2048) -> Case:
    named = {"tokens": 1, "top_k": 2, "experts": 8, "hidden": side, "intermediate": side}
    key = operation_named("experts").problem(**named, gemm=gemm, dtype=dtype, out_dtype="float16")
    return Case(key, partial(_experts, activation=activation))
