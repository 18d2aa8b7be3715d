"""The ring of stages between the loading and the multiplying warps of a Gluon kernel."""

import triton.experimental.gluon.language as gl
from triton.experimental import gluon
from triton.experimental.gluon.language.nvidia.hopper import async_copy, mbarrier, tma

# Triton renamed these after 3.6.
group_barrier = getattr(gl, "barrier", None) or gl.thread_barrier
copy_async = getattr(async_copy, "async_load", None) or async_copy.async_copy_global_to_shared
tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
tma_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global


@gluon.jit
def advanced(stage: gl.tensor, phase: gl.tensor, STAGES: gl.constexpr) -> gl.tuple:
    wraps = stage == STAGES - 1
    return gl.where(wraps, 0, stage + 1), gl.where(wraps, phase ^ 1, phase)


@gluon.jit
def previous(stage: gl.tensor, STAGES: gl.constexpr) -> gl.tensor:
    """Computed, because Triton 3.6 does not carry a copy of `stage` from one step to the next."""
    return gl.where(stage == 0, STAGES - 1, stage - 1)


@gluon.jit
def release(emptied: gl.base_value, stage: gl.tensor, is_due: gl.tensor) -> None:
    group_barrier()  # one thread arrives, and the group's other warps may still be reading
    mbarrier.arrive(emptied.index(stage), pred=is_due)
