"""Repeating one scale for each row or column. The GEMMs take two scales or two vectors of them."""

import triton
import triton.language as tl

from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends.launch import Launch, Pointer, Size
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.common.call import Slot
from gemmpick.kernels.common.rounding import ceil_div, round_up
from gemmpick.kernels.common.tile import await_inputs, overlaps

_BLOCK = tl.constexpr(1024)
_SCRATCH_ALIGNMENT = 256


@triton.jit
def spread_scale(
    scale: tl.tensor, copies: tl.tensor, count: tl.tensor, OVERLAP: tl.constexpr
) -> None:
    at = tl.program_id(0) * _BLOCK + tl.arange(0, _BLOCK)
    await_inputs(OVERLAP)
    tl.store(copies + at, tl.load(scale), at < count)


def with_spread_scale(plan: TritonPlan, slot: Slot, count: int, gpu: Gpu) -> TritonPlan:
    """`plan` reads `count` scales from the slot, which holds only one."""
    offset = round_up(plan.scratch_bytes, _SCRATCH_ALIGNMENT)
    scale, copies = Pointer(slot, "float32"), Pointer(Slot.SCRATCH, "float32", offset=offset)
    arguments = {"scale": scale, "copies": copies, "count": Size(count), "OVERLAP": overlaps(gpu)}
    launches = [Launch(spread_scale, (ceil_div(count, _BLOCK.value), 1), arguments, 4)]
    for launch in plan.launches:
        replaced = {name: copies for name, each in launch.arguments.items() if each == scale}
        launches.append(launch._replace(arguments=launch.arguments | replaced))
    return TritonPlan(tuple(launches), offset + 4 * count)
