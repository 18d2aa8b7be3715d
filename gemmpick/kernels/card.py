"""Describing a CUDA device from its own properties."""

from functools import cache

import torch

from gemmpick.core.gpu import Gpu

# Dense 16-bit operations for each SM and cycle, with float32 accumulation, by compute capability.
_FLOPS_PER_CYCLE = {80: 2048, 90: 4096, 100: 8192, 103: 8192}
_FLOPS_PER_CYCLE_ELSEWHERE = 1024


@cache
def describe(device: int) -> Gpu:
    card = torch.cuda.get_device_properties(device)
    capability = 0 if torch.version.hip else 10 * card.major + card.minor
    flops = _FLOPS_PER_CYCLE.get(capability, _FLOPS_PER_CYCLE_ELSEWHERE)
    # Clocks are in kHz, and memory moves data on both edges.
    bandwidth_gbs = 2 * card.memory_clock_rate * card.memory_bus_width / 8e6
    return Gpu(
        name=card.name,
        capability=capability,
        sms=card.multi_processor_count,
        shared_bytes=getattr(card, "shared_memory_per_block_optin", 0),
        l2_bytes=card.L2_cache_size,
        memory_bytes=card.total_memory,
        bandwidth_gbs=round(bandwidth_gbs, 0),
        tflops=round(flops * card.multi_processor_count * card.clock_rate / 1e9, 0),
    )
