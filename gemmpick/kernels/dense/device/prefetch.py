"""Asking L2 for memory ahead of its loads. That changes no value, so it may precede `await_inputs`."""

import triton
import triton.language as tl


@triton.jit
def prefetch(starts: tl.tensor, elements: tl.tensor) -> None:
    """Runs that start and end on 16 bytes, or that have no elements. Needs Hopper."""
    size = elements * (starts.dtype.element_ty.primitive_bitwidth // 8)
    tl.inline_asm_elementwise(
        "{ .reg .pred p; setp.gt.s32 p, $2, 0; @p cp.async.bulk.prefetch.L2.global [$1], $2; }",
        "=r,l,r", [starts.to(tl.int64), size], dtype=tl.int32, is_pure=False, pack=1,
    )  # fmt: skip
