"""Random operands for a problem, and the check of a product against a wider reference."""

import math

import torch

from gemmpick.kernels.operands import Operands, Runner
from gemmpick.kernels.panels import shuffled, unshuffled
from gemmpick.kernels.plan import Call, Matrix, round_up
from gemmpick.problem import ITEM_BYTES, Problem

_SLICE_ELEMENTS = 512  # slices start on a multiple of this, as allocations do
_REFERENCE_ELEMENTS = 2**26


def memory_needed(problem: Problem) -> int:
    """Bytes for the operands, their wider copies, the output and its bounds."""
    outputs = problem.batch * problem.m * problem.n * ITEM_BYTES[problem.out_dtype]
    widening = 5 if ITEM_BYTES[problem.dtype] == 1 else 3
    return widening * (problem.bytes_moved - outputs) + 7 * outputs


class Trial:
    """Sets of operands that share no memory, so that no call finds its inputs in the cache."""

    def __init__(self, call: Call, copies: int, device: torch.device) -> None:
        self._problem = problem = call.problem
        self._bounds: dict[float, tuple[torch.Tensor, torch.Tensor]] = {}
        m, n, scale = problem.m, problem.n, problem.variant.scale
        a, b, c = (_copies(matrix, problem.batch, copies, device) for matrix in call[1:])

        def scales(*shape: int) -> torch.Tensor | None:
            shape = shape if scale == "row" else ()
            return None if scale == "none" else torch.empty(shape, device=device).uniform_(0.5, 1)

        self.sets = [
            Operands(
                a[copy] if problem.layout[0] == "r" else a[copy].mT,
                b[copy] if problem.layout[1] == "r" else b[copy].mT,
                c[copy],
                c[copy].new_empty(n).normal_() if problem.bias else None,
                scales(m, 1),
                scales(1, n),
            )
            for copy in range(copies)
        ]
        if problem.variant.preshuffled:
            self.sets = [each._replace(b=shuffled(each.b)) for each in self.sets]

    def is_right(self, run: Runner, rounds_once: bool = True) -> bool:
        """Whether `run` writes every element of a poisoned output, and writes it right."""
        operands = self.sets[0]
        slack = self._slack(rounds_once)
        if slack not in self._bounds:
            self._bounds[slack] = self._reference_bounds(slack)
        operands.c.fill_(math.nan)
        run(operands)
        return torch.equal(operands.c.clamp(*self._bounds[slack]), operands.c)  # NaN is unequal

    def _slack(self, rounds_once: bool) -> float:
        """The error allowed before the last rounding, relative to a typical output."""
        problem = self._problem
        slack = 2**-14 + problem.k * 2**-25  # float32 sums in any order, truncated
        if problem.variant.tf32:
            slack += 2**-6
        if ITEM_BYTES[problem.dtype] == 1:  # the matrix unit keeps about 14 bits of an fp8 sum
            slack += 2**-7 + (problem.k * 2**-16 if problem.variant.fast_accum else 0)
        if not rounds_once:  # cuBLAS may round partial sums to the output's type
            slack += 8 * torch.finfo(self.sets[0].c.dtype).eps
        return slack

    def _reference_bounds(self, slack: float) -> tuple[torch.Tensor, torch.Tensor]:
        """Rounding keeps order, so a sum within the margin rounds to within these."""
        problem = self._problem
        a, b, c, bias, scale_a, scale_b = self.sets[0]
        margin = slack * math.sqrt(problem.k + 1)  # the root is an output's typical size
        least, most = c.new_empty(c.shape), c.new_empty(c.shape)
        wide = torch.float64 if problem.dtype == "float32" else torch.float32
        wide_b = unshuffled(b).to(wide)
        rows = max(1, _REFERENCE_ELEMENTS // (problem.batch * problem.n))
        for first in range(0, problem.m, rows):
            band = ..., slice(first, first + rows), slice(None)
            exact = a[band].to(wide) @ wide_b
            if scale_a is not None and scale_b is not None:
                exact *= scale_a.expand(problem.m, 1)[band] * scale_b
            if bias is not None:
                exact += bias
            least[band], most[band] = exact - margin, exact + margin
        return least, most


def _copies(matrix: Matrix, batch: int, copies: int, device: torch.device) -> list[torch.Tensor]:
    span = round_up(batch * matrix.batch_stride, _SLICE_ELEMENTS)
    dtype = getattr(torch, matrix.pointer.dtype)
    drawn = dtype if dtype.itemsize > 1 else torch.bfloat16  # torch cannot draw fp8
    memory = torch.randn(copies * span, dtype=drawn, device=device).to(dtype)
    shape = (batch, matrix.rows, matrix.length)
    strides = (matrix.batch_stride, matrix.row_stride, 1)
    first = 0 if batch > 1 else 1
    return [memory.as_strided(shape[first:], strides[first:], i * span) for i in range(copies)]
