"""The `Product` of product.h, and its `Problem` or `Key`."""

import os
from functools import cache
from typing import Any, NamedTuple

from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.key import Key
from gemmpick.core.problem import SCALES, Problem, Variant
from gemmpick.kernels.common.call import Call, Strides

# Callers. UNSEEN's products go straight to torch, and those above FUNCTION name an instance.
UNSEEN, SWITCH, FUNCTION = range(3)
SHIFTED_BIAS = 2  # one that does not start on 16 bytes
ADDEND = 3  # of the output's shape, which makes the product a low-rank update
OFFSETS = 4  # in the bias's place, which makes the product a grouped one
OFFSETS_OF_K = 5  # the same, for the gradient of a grouped product's weights
BY_BLOCK = len(SCALES)
ALLOWS_TF32 = os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"  # with it, cuBLAS never uses TF32


class Product(NamedTuple):
    sizes: tuple[int, int, int, int]  # m, n, k, batch
    a_by_rows: int
    b_by_rows: int
    dtype: str
    bias: int
    alignment: tuple[int, int, int]
    scale: int  # position in SCALES, or BY_BLOCK, or past that for scales that no kernel takes
    out_dtype: str
    fast_accum: int
    tf32: int
    preshuffled: int
    activation: int
    device: int
    caller: int
    strides: Strides
    obstacle: str | None = None
    block_scale_strides: Strides = ((0, 0), (0, 0))
    has_shifted_scale: int = 0  # a tensor's scale that does not start on 16 bytes
    alpha_bits: int = 0  # with an addend, those of a float32

    @classmethod
    def of(cls, problem: Problem, device: int = 0, caller: int = SWITCH) -> "Product":
        """With the tightest strides."""
        batched, (scale, _, *flags) = problem.batch > 1, problem.variant
        strides = tuple((x.row_stride, x.batch_stride * batched) for x in Call.of(problem)[1:])
        by_rows = (side == "r" for side in problem.layout)
        alignment = problem.alignment or problem.packed_alignment
        fields: Any = problem.sizes, *by_rows, problem.dtype, problem.bias, alignment
        fields += SCALES.index(scale), problem.out_dtype, *flags, 0, device, caller, strides
        return cls(*fields)

    @property
    def problem(self) -> Problem:
        """For dtypes and scales that no kernel takes, it is only fit to be shown."""
        flags = self.fast_accum, self.tf32, self.preshuffled
        variant = _variant(self.dtype, self.scale, self.out_dtype, *flags)
        problem = Problem(*self.sizes, self.layout, self.dtype, self.bias > 0, None, variant)
        return problem.aligned(self.alignment) if self.has_known_dtypes else problem

    @property
    def key(self) -> Key | None:
        """None for dense GEMM. With dtypes that no kernel takes, it is only fit to be shown."""
        m, n, k, groups = self.sizes
        named: dict[str, Any]
        if self.bias == OFFSETS_OF_K:
            named = {"operation": "grouped_gradient", "rows": k, "groups": groups, "skew": 0}
            return Key.checked(named | {"m": m, "n": n, "dtype": self.dtype})
        if self.bias == OFFSETS:
            named = {"operation": "grouped_mm", "rows": m, "groups": groups, "skew": 0}
            named |= {"dtype": self.dtype, "layout": self.layout}
        elif self.bias == ADDEND:
            named = {"operation": "low_rank_update", "m": m, "batch": groups, "dtype": self.dtype}
        elif self.scale == BY_BLOCK:
            named = {"operation": "block_scaled_mm", "m": m, "out_dtype": self.out_dtype}
        else:
            return None
        return Key.checked(named | {"n": n, "k": k})

    @property
    def layout(self) -> str:
        return "cr"[self.a_by_rows] + "cr"[self.b_by_rows]

    @property
    def has_known_dtypes(self) -> bool:
        return self.dtype in ITEM_BYTES and self.out_dtype in ITEM_BYTES


@cache
def _variant(dtype: str, scale: int, out: str, fast: int, tf32: int, preshuffled: int) -> Variant:
    flags = bool(fast), bool(tf32 and ALLOWS_TF32), bool(preshuffled)
    return Variant((*SCALES, "block")[min(scale, BY_BLOCK)], None if out == dtype else out, *flags)
