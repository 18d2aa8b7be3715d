"""Calls of torchao's autotuned quantisers and low-precision products."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import torch

from tools.triton_libraries.inputs import Program, integers, normal, uniform

IMPORTS = ("torchao",)
_WIDTHS = (2048, 4096, 1024)
_ROWS = (2048, 256, 8192)
_FP8 = torch.float8_e4m3fn
_BLOCKS = "prototype.blockwise_fp8_training.kernels"
_EXPERTS = "prototype.moe_training.kernels"
_ATTENTION = "prototype.attention.quantization"
_TENSORWISE = "prototype.float8nocompile.kernels.fp8_dynamic_tensorwise"


def _matrix(m: int, n: int) -> tuple[Any, ...]:
    return (normal(m, n),)


def _to_fp8(m: int, n: int) -> tuple[Any, ...]:
    return normal(m, n), _FP8, None


def _weights(m: int, n: int) -> tuple[Any, ...]:
    return (normal(8, m // 2, n).mT,)


def _groups(m: int, n: int) -> tuple[Any, ...]:
    return normal(m, n), integers(1, 8, dtype=torch.int32).add(m // 8).cumsum(0).int()


def _heads(m: int, n: int) -> tuple[Any, ...]:
    return tuple(normal(1, n // 128, m, 128) for _ in range(3))


def _fp8_product(m: int, n: int, columns_to_a_scale: int) -> tuple[Any, ...]:
    scales = uniform(n // 128, m).T, uniform(n // columns_to_a_scale, n // 128).T
    by_row = scales[1].contiguous() if columns_to_a_scale == 1 else scales[1]
    return normal(m, n, dtype=_FP8), normal(n, n, dtype=_FP8).T, scales[0], by_row


def _int8_product(m: int, n: int) -> tuple[Any, ...]:
    a, b = (integers(100, rows, n, dtype=torch.int8) for rows in (m, n))
    return a, b.T, normal(m, 1), normal(1, n)


_CALLS: dict[str, Callable[[int, int], tuple[Any, ...]]] = {
    "prototype.quantized_training.int8_mm:scaled_int8_mm_cuda": _int8_product,
    f"{_BLOCKS}:triton_fp8_gemm_1x128_128x128": partial(_fp8_product, columns_to_a_scale=128),
    f"{_BLOCKS}:triton_fp8_gemm_1x128_128x1": partial(_fp8_product, columns_to_a_scale=1),
    "kernel.blockwise_quantization:blockwise_fp8_gemm": lambda m, n: (
        normal(m, n, dtype=_FP8),
        uniform(m, n // 128),
        normal(n, n, dtype=_FP8),
        uniform(n // 128, n // 128),
    ),
    f"{_BLOCKS}:triton_fp8_blockwise_act_quant_lhs": _matrix,
    f"{_BLOCKS}:triton_fp8_blockwise_act_quant_rhs": _matrix,
    f"{_BLOCKS}:triton_fp8_blockwise_act_quant_transposed_lhs": _matrix,
    f"{_BLOCKS}:triton_fp8_blockwise_weight_quant_rhs": _matrix,
    f"{_BLOCKS}:triton_fp8_blockwise_weight_quant_transposed_rhs": _matrix,
    f"{_EXPERTS}.float8_rowwise:triton_fp8_colwise_3d_scale_and_cast": _weights,
    f"{_EXPERTS}.jagged_float8_scales:triton_fp8_per_group_colwise_scales": _groups,
    f"{_ATTENTION}.triton_qkv_quantization:triton_fp8_sdpa_quantize": _heads,
    f"{_ATTENTION}.triton_hadamard_qkv_quantization:triton_fp8_hadamard_sdpa_quantize": _heads,
    f"{_ATTENTION}.triton_rope_qkv_quantization:triton_fp8_rope_sdpa_quantize": lambda m, n: (
        *(normal(1, m, n // 128, 128) for _ in range(3)),
        normal(m, 128),
        normal(m, 128),
    ),
    f"{_TENSORWISE}:hp_to_fp8_row_major": _to_fp8,
    f"{_TENSORWISE}:hp_to_fp8_col_major": _to_fp8,
    f"{_TENSORWISE}:hp_to_fp8_row_and_col_major": _to_fp8,
    f"{_TENSORWISE}:hp_to_fp8_row_major_t_and_non_t": _to_fp8,
}


def programs() -> Iterator[Program]:
    for variant, width in enumerate(_WIDTHS):
        for name in _CALLS:
            yield Program(name, variant, partial(_run, name, width), _ROWS)


def _run(name: str, width: int, rows: int) -> None:
    module, function = name.split(":")
    getattr(import_module(f"torchao.{module}"), function)(*_CALLS[name](rows, width))
