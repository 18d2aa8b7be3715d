"""TF32 on inputs that are rounded to the nearest, as cuBLAS's are. The matrix unit truncates.

TMA rounds as it copies. With ordinary loads, the threads round in the same way.
"""

import triton
import triton.language as tl

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.dense.call import Call
from gemmpick.kernels.dense.device.split import tile_plan
from gemmpick.kernels.dense.device.steps import block_of, steps_of
from gemmpick.kernels.dense.device.tile import await_inputs, load_bias, locate, store
from gemmpick.kernels.dense.family import FP32, TMA_LOADS, Family, Params, instances, tiles
from gemmpick.kernels.plan import Plan

# The tiles that won most of the bundled TF32 problems.
_ANY_ALIGNMENT = tiles("16x32x32/3/2 32x32x32/3/4 32x64x32/3/4 64x64x32/3/4 128x64x16/3/8")
_ANY_ALIGNMENT += tiles("16x32x32/3/2 32x32x32/3/4 64x64x32/3/4", split_k=128, fill=3)
_TMA = tiles("64x32x64/6/4 64x64x32/6/4 128x256x32/4/8", tma=1)


@triton.jit
def _nearest_tf32(values: tl.tensor) -> tl.tensor:
    """Ties go to even. The sum could carry a NaN's bits into its sign, so NaN is set apart."""
    bits = values.to(tl.uint32, bitcast=True)
    bits = (bits + 0xFFF + (bits >> 13 & 1)) >> 13 << 13
    return tl.where(values == values, bits, 0x7FC00000).to(tl.float32, bitcast=True)


@triton.jit
def rounded_tf32_gemm(
    a: tl.tensor, b: tl.tensor, a_batch: tl.tensor, b_batch: tl.tensor,
    by_entry: tl.tensor, by_band: tl.tensor, by_last_height: tl.tensor,
    a_row: tl.tensor, b_row: tl.tensor, m: tl.tensor, n: tl.tensor, k: tl.tensor,
    steps: tl.tensor, longer_shares: tl.tensor, bias_n: tl.tensor, bias: tl.tensor,
    c: tl.tensor, c_batch: tl.tensor, c_row: tl.tensor, c_n: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
    A_ALONG_K: tl.constexpr, B_ALONG_K: tl.constexpr,
    TMA: tl.constexpr, TF32_MAPS: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    entry, row, column = locate(
        tl.program_id(0), m, n, by_entry, by_band, by_last_height, BLOCK_M, BLOCK_N, GROUP_M
    )
    share = tl.program_id(1)
    begin, end = steps_of(share, steps, longer_shares)
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    await_inputs(OVERLAP)
    for step in range(begin, end):
        first = step * BLOCK_K
        of_a = block_of(
            a, a_row, entry * a_batch, row, m, first, k, BLOCK_M, BLOCK_K, A_ALONG_K, True, TMA
        )
        of_b = block_of(
            b, b_row, entry * b_batch, column, n, first, k, BLOCK_N, BLOCK_K, B_ALONG_K, False, TMA
        )
        if not TF32_MAPS:
            of_a, of_b = _nearest_tf32(of_a), _nearest_tf32(of_b)
        total = tl.dot(of_a, of_b, total, "tf32")
    if bias_n > 0:
        total += load_bias(bias, bias_n, column + tl.arange(0, BLOCK_N))[None, :]
    store(total, c + (entry * tl.num_programs(1) + share) * c_batch, c_row, row, column, m, c_n)


def plan(params: Params, call: Call, gpu: Gpu) -> Plan:
    (product, *adding), scratch_bytes = tile_plan(params, call, gpu)
    by_tma = "tma" in params and not triton.knobs.runtime.interpret  # whose copies do not round
    arguments = product.arguments | {"TF32_MAPS": by_tma}
    product = product._replace(kernel=rounded_tf32_gemm, arguments=arguments)
    return Plan((product, *adding), scratch_bytes)


_ALLOWED = {"tf32": (1, 1)}

FAMILY = Family(
    "rounded_tf32",
    instances("rounded_tf32", _ANY_ALIGNMENT, _ALLOWED, FP32)
    + instances("rounded_tf32", _TMA, _ALLOWED | TMA_LOADS, FP32),
    plan,
)
