"""Asking for rows of B before they are loaded, so that memory works while a kernel waits."""

import triton
import triton.language as tl

_PREFETCH = tl.constexpr(
    "{ .reg .pred wanted; setp.gt.s32 wanted, $2, 0;"
    " @wanted cp.async.bulk.prefetch.L2.global [$1], $2; mov.s32 $0, 0; }"
)


@triton.jit
def spread_lanes(THREADS: tl.constexpr) -> tl.tensor:
    """A number for each thread, dealt to the warps in turn. A warp asks for one row at a time."""
    threads = tl.arange(0, THREADS)
    return threads % 32 * (THREADS // 32) + threads // 32


@triton.jit
def prefetch(
    matrix: tl.tensor, stride: tl.tensor, rows: tl.tensor, length: tl.tensor, wanted: tl.tensor
) -> None:
    """Brings the first `length` elements of each row into L2. It needs Hopper, and whole 16 bytes.

    `rows` has a value for each of `spread_lanes`, or several threads would ask for the same row.
    """
    starts = matrix + rows.to(tl.int64) * stride
    sizes = tl.where(wanted, length * (starts.dtype.element_ty.primitive_bitwidth // 8), 0)
    tl.inline_asm_elementwise(
        _PREFETCH, "=r,l,r", [starts.to(tl.int64), sizes], tl.int32, is_pure=False, pack=1
    )
