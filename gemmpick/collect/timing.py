"""Spaced timing on cold operands.

A CUDA graph reads a buffer twice the size of L2, then makes the calls, each on its own operands
and between one-element additions. The additions keep one GEMM from overlapping the next, as the
other kernels of a model do. The time of the same graph without the calls is subtracted.
"""

import statistics
from collections.abc import Callable, Sequence

import torch

from gemmpick.core.gpu import Gpu

METHOD = "spaced-cold-1"
_LEAST_US = 0.1  # subtracting one noisy time from another must leave something to divide by


class SpacedTimer:
    def __init__(self, gpu: Gpu) -> None:
        # Graphs cannot be captured on the default stream.
        torch.cuda.set_stream(torch.cuda.Stream())
        # Flushing by reading leaves clean lines. Writing would add write-back to the GEMM's time.
        self._flush = torch.ones(gpu.l2_bytes // 2048, 1024, device="cuda")
        self._sums = self._flush.sum(1)
        self._spacer = torch.zeros(1, device="cuda").add_(1)
        self._start = torch.cuda.Event(enable_timing=True, external=True)
        self._end = torch.cuda.Event(enable_timing=True, external=True)
        self._pool = torch.cuda.graph_pool_handle()
        self._empty_graphs: dict[int, torch.cuda.CUDAGraph] = {}
        self._overhead_us = 0.0

    def calibrate(self, calls: int) -> None:
        """Time the spacers alone, for the graphs of `calls` calls that follow."""
        if calls not in self._empty_graphs:
            self._empty_graphs[calls] = self._capture([lambda: None] * calls)
        graph = self._empty_graphs[calls]
        self._overhead_us = statistics.median(self._replay(graph) for _ in range(9))

    def stopwatch(self, calls: Sequence[Callable[[], object]]) -> Callable[[], float]:
        """A function that takes one more timing, in microseconds for each call."""
        graph = self._capture(calls)
        return lambda: max(_LEAST_US, (self._replay(graph) - self._overhead_us) / len(calls))

    def _capture(self, calls: Sequence[Callable[[], object]]) -> torch.cuda.CUDAGraph:
        # Not `torch.cuda.graph`, which empties the allocator's cache every time.
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self._pool)
        torch.sum(self._flush, 1, out=self._sums)
        self._start.record()
        self._spacer.add_(1)
        for call in calls:
            call()
            self._spacer.add_(1)
        self._end.record()
        graph.capture_end()
        return graph

    def _replay(self, graph: torch.cuda.CUDAGraph) -> float:
        graph.replay()
        torch.cuda.synchronize()
        return 1000 * self._start.elapsed_time(self._end)
