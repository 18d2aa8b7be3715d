"""Host time of one eager `linear`, against `F.linear`, on a GPU if there is one.

    python benchmarks/host_time.py

Each figure is the median of many short bursts of calls. The queue is drained between bursts and
never fills, so the host does not wait for the card. `wall` includes that wait.
"""

import logging
import statistics
import time
from collections.abc import Callable
from logging.handlers import BufferingHandler

import torch
import torch.nn.functional as F

import gemmpick

CUDA = torch.cuda.is_available()
BURST, ROUNDS = 25, 400
GPU_CASES = [
    (1024, 1024, 1024, torch.float16, False),
    (1, 4096, 4096, torch.float16, False),
    (8, 4096, 4096, torch.bfloat16, False),
    (8, 14336, 4096, torch.bfloat16, False),
    (32, 768, 768, torch.bfloat16, True),
    (32, 768, 3072, torch.bfloat16, True),
    (32, 50257, 768, torch.bfloat16, False),
]
CPU_CASES = [(1, 1, 1, torch.bfloat16, False), (1, 1, 1, torch.float32, False)]
# One for each way of launching.
NAMED = ["tiled_64x64x64_s4_w4", "tma_64x64x64_s4_w4", "split_k_64x64x64_s6_w4_k64_f2"]

Call = Callable[[], object]


def drain() -> None:
    if CUDA:
        torch.cuda.synchronize()


def burst_us(call: Call) -> tuple[float, float]:
    began = time.perf_counter()
    for _ in range(BURST):
        call()
    issued = time.perf_counter()
    drain()
    return (issued - began) * 1e6 / BURST, (time.perf_counter() - began) * 1e6 / BURST


def compare(case: tuple[int, int, int, torch.dtype, bool], instance: str | None = None) -> None:
    m, n, k, dtype, has_bias = case
    x, weight, bias = (
        torch.randn(shape, dtype=dtype, device="cuda" if CUDA else "cpu")
        for shape in ((m, k), (n, k), (n,))
    )
    added = bias if has_bias else None
    calls = (
        lambda: F.linear(x, weight, added),
        lambda: gemmpick.linear(x, weight, added, instance=instance),
    )
    picks, log = BufferingHandler(10), logging.getLogger("gemmpick")
    log.setLevel(logging.INFO)
    log.addHandler(picks)
    for call in calls:
        burst_us(call)
    log.removeHandler(picks)
    ran = picks.buffer[0].getMessage().partition(": ")[2] if picks.buffer else instance or "torch"
    rounds = [[us for call in calls for us in burst_us(call)] for _ in range(ROUNDS)]
    torchs, torchs_wall, ours, ours_wall = map(statistics.median, zip(*rounds, strict=True))
    name = f"{m}x{n}x{k} {str(dtype).removeprefix('torch.')}{' bias' * has_bias}"
    print(
        f"{name:28}{torchs:9.1f}{ours:9.1f}{ours - torchs:+7.1f}"
        f"{torchs_wall:12.1f}{ours_wall:9.1f}  {ran}",
        flush=True,
    )


@torch.no_grad()
def main() -> None:
    print(torch.cuda.get_device_name() if CUDA else "CPU", "torch", torch.__version__)
    print(f"{'microseconds a call':28} F.linear gemmpick  extra wall: torch gemmpick  what ran")
    for case in GPU_CASES if CUDA else CPU_CASES:
        compare(case)
    for instance in NAMED if CUDA else ():
        compare((8, 4096, 4096, torch.bfloat16, False), instance)


if __name__ == "__main__":
    main()
