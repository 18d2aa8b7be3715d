"""The keys of vLLM's layers."""

from typing import Any

from gemmpick.core.dtypes import FP8
from gemmpick.core.key import DENSE, Key

SCALED, BLOCK_SCALED, EXPERTS = "vllm_scaled_mm", "vllm_block_scaled_mm", "vllm_experts"
# Both operands have a scale for each row or column, both have one scale, or only one of them does.
ROW, TENSOR, MIXED = SCALES = "row", "tensor", "mixed"
DEEP_GEMM, CUTLASS = BASELINES = "deep_gemm", "cutlass"
FEWEST_ROWS_ON_DEEP_GEMM = 32  # where FlashInfer is installed


def linear_key(operation: str, m: int, n: int, k: int, out_dtype: Any, **words: str) -> Key:
    out_dtype = str(out_dtype).removeprefix("torch.")
    return Key.checked(
        {"operation": operation, "m": m, "n": n, "k": k, "out_dtype": out_dtype, **words}
    )


def usual_baseline(n: int, k: int, out_dtype: str) -> str:
    """What vLLM runs a block-scaled layer on by default."""
    return DEEP_GEMM if out_dtype == "bfloat16" and not (n % 64 or k % 128) else CUTLASS


def in_vllm(problem: Any) -> Any:
    """The key that an fp8 layer or a layer of experts has in vLLM. Other layers run on torch."""
    if problem.operation == "experts":
        return problem.resized(operation=EXPERTS)
    if problem.operation == "block_scaled_mm":
        m, n, k, out_dtype = map(problem.as_dict().get, ("m", "n", "k", "out_dtype"))
        return linear_key(
            BLOCK_SCALED, m, n, k, out_dtype, baseline=usual_baseline(n, k, out_dtype)
        )
    if problem.operation == DENSE and problem.dtype == FP8:
        m, n, k = problem[:3]
        return linear_key(SCALED, m, n, k, problem.out_dtype, scale=problem.variant.scale)
    return problem
