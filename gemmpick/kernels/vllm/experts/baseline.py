"""The launches of vLLM's experts, cut in two where ours are: after the activation.

vLLM runs fp8 by channel on CUTLASS, and the others on its Triton kernel.
"""

from typing import Any

import torch
import triton.language as tl
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from gemmpick.core.key import Key
from gemmpick.kernels.block_scaled.problem import BLOCK
from gemmpick.kernels.experts.operands import ExpertsOperands
from gemmpick.kernels.experts.problem import GATE_UP, ExpertsGemm
from gemmpick.kernels.vllm.borrowing import of_vllm

_FOLDER = "model_executor.layers.fused_moe"
_MOST_SWAPPED_ROWS = 64  # CUTLASS's
_halves = WeakTensorKeyDictionary()  # by the ids of a trial's operands


class Half:
    """One GEMM of a layer. What the other half would have left for it is made here, untimed."""

    row_of_pair: Tensor  # in vLLM's order of rows

    def __init__(self, gemm: ExpertsGemm, given: ExpertsOperands) -> None:
        self._gemm, self._ids, self._ops = gemm, given.ids.clone(), of_vllm("_custom_ops")
        self._route(given)
        if gemm.gemm != GATE_UP:
            self._inner = torch.empty_like(given.a)
            self._inner[self.row_of_pair] = given.a[given.places.long()]

    def run(self, given: ExpertsOperands) -> None:
        if self._gemm.gemm == GATE_UP:
            both = given.c.new_empty(self._gemm.pairs, self._gemm.matrix_rows)
            self._gate_up(given, both)
            torch.ops._C.silu_and_mul(given.c, both)
        else:
            self._down(given, given.c.new_empty(self._gemm.pairs, self._gemm.hidden))

    def _route(self, given: ExpertsOperands) -> None:
        raise NotImplementedError

    def _gate_up(self, given: ExpertsOperands, out: Tensor) -> None:
        raise NotImplementedError

    def _down(self, given: ExpertsOperands, rows: Tensor) -> None:
        raise NotImplementedError


class OnTriton(Half):
    def _route(self, given: ExpertsOperands) -> None:
        tokens, top_k, experts, hidden, inner = self._gemm[:5]
        self._kernels = of_vllm(f"{_FOLDER}.fused_moe")
        self._block = [BLOCK, BLOCK] if self._gemm.is_scaled else None
        shapes = (experts, 2 * inner, hidden), (experts, hidden, inner)
        dtype = "fp8_w8a8" if self._block else None
        self._config = self._kernels.try_get_optimal_moe_config(
            *shapes, top_k, dtype, tokens, self._block
        )
        self._assignment = self._assigned()
        self.row_of_pair = torch.arange(self._gemm.pairs, device=given.a.device)

    def _assigned(self) -> Any:
        assign = self._kernels._prepare_expert_assignment
        return assign(self._ids, self._config, *self._gemm[:3], None, block_shape=self._block)

    def _gate_up(self, given: ExpertsOperands, out: Tensor) -> None:
        self._multiply(given.a, given, out, None, self._assigned())

    def _down(self, given: ExpertsOperands, rows: Tensor) -> None:
        self._multiply(self._inner, given, rows, given.weights, self._assignment)
        self._ops.moe_sum(rows.view(*self._ids.shape, -1), given.c)

    def _multiply(
        self, a: Tensor, given: ExpertsOperands, out: Tensor, weights: Tensor | None, assigned: Any
    ) -> None:
        is_fp8, is_down = self._gemm.is_scaled, weights is not None
        quantise = of_vllm(f"{_FOLDER}.utils").moe_kernel_quantize_input
        a, scale = quantise(a, None, given.b.dtype if is_fp8 else None, False, self._block)
        self._kernels.invoke_fused_moe_triton_kernel(
            a, given.b, out.view(*self._ids.shape, -1), scale, given.scale, weights, *assigned,
            is_down, 1 if is_down else self._gemm.top_k, self._config,
            compute_type=tl.float16 if a.dtype == torch.float16 else tl.bfloat16,
            use_fp8_w8a8=is_fp8, use_int8_w8a8=False, use_int8_w8a16=False, use_int4_w4a16=False,
            per_channel_quant=False, block_shape=self._block,
        )  # fmt: skip


class OnCutlass(Half):
    def _route(self, given: ExpertsOperands) -> None:
        gemm, device = self._gemm, given.a.device
        self._moving = of_vllm(f"{_FOLDER}.moe_permute_unpermute")
        self._scratch = self._moving.MoEPermuteScratch(*gemm[:3], gemm.experts, device)
        self._strides = [
            torch.full((gemm.experts,), stride, device=device)
            for stride in (gemm.k, gemm.k, gemm.matrix_rows)
        ]
        self._sizes = [self._ids.new_empty(gemm.experts, 3) for _ in range(2)]
        self._sorted(given.a.new_zeros(gemm.tokens, gemm.hidden))
        self.row_of_pair = self._places.long()

    def _sorted(self, x: Tensor) -> tuple[Tensor, Tensor]:
        gemm, (x, scale) = self._gemm, self._quantised(x)
        out = x.new_empty(gemm.pairs, gemm.hidden)
        x, scale, self._starts, self._places, _ = self._moving.moe_permute(
            x, scale, self._ids, gemm.experts, permuted_hidden_states=out, scratch=self._scratch
        )
        is_swapped = gemm.pairs <= _MOST_SWAPPED_ROWS
        self._ops.get_cutlass_moe_mm_problem_sizes_from_expert_offsets(
            self._starts, *self._sizes, gemm.intermediate, gemm.hidden, is_swapped
        )
        return x, scale

    def _gate_up(self, given: ExpertsOperands, out: Tensor) -> None:
        self._multiply(self._sorted(given.a), given, out, self._sizes[0])

    def _down(self, given: ExpertsOperands, rows: Tensor) -> None:
        self._multiply(self._quantised(self._inner), given, rows, self._sizes[1])
        self._moving.moe_unpermute(given.c, rows, given.weights, self._places, self._starts)

    def _quantised(self, x: Tensor) -> Any:
        return self._ops.scaled_fp8_quant(x, use_per_token_if_dynamic=True)

    def _multiply(
        self, quantised: tuple[Tensor, Tensor], given: ExpertsOperands, out: Tensor, sizes: Tensor
    ) -> None:
        a, scale = quantised
        self._ops.cutlass_moe_mm(
            out, a, given.b, scale, given.scale, self._starts[:-1], sizes, *self._strides,
            True, True,
        )  # fmt: skip


def half_for(key: Key, given: ExpertsOperands) -> Half:
    """The first call for some operands must come before a CUDA graph's capture."""
    if given.ids not in _halves:
        gemm = ExpertsGemm.of(key)
        _halves[given.ids] = (OnCutlass if gemm.is_by_channel else OnTriton)(gemm, given)
    return _halves[given.ids]
