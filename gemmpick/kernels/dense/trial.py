"""Random operands for a problem, and the check of a product against a wider reference."""

import math
from functools import cached_property

import torch

from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.problem import Problem
from gemmpick.kernels.backends.launch import Matrix
from gemmpick.kernels.backends.plan import Runner
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.common.rounding import round_up
from gemmpick.kernels.dense.operands import Operands
from gemmpick.kernels.dense.panels import shuffled, unshuffled

Bounds = tuple[torch.Tensor, torch.Tensor]

_SLICE_ELEMENTS = 512  # slices start on a multiple of this, as allocations do
_REFERENCE_ELEMENTS = 2**26
# An output of the exact operands sums about 1,024 terms of ±1 at most. Every partial sum is then an
# integer under 256, which even bfloat16 holds. Half of the terms lie at the two ends of K.
_EXACT_END, _EXACT_INNER = 256, 512
_AGREEING = 64  # last terms of the first output, which are all 1 so that they cannot cancel
_BIAS_MARGIN = 2**-10  # for adding the bias in float32
_ROUNDED_BIAS_MARGIN = 4  # for adding it to a partial sum in the output's type: one scaled term


def memory_needed(problem: Problem) -> int:
    """Bytes for both kinds of operands, their wider copies, the output and its bounds."""
    outputs = problem.batch * problem.m * problem.n * ITEM_BYTES[problem.out_dtype]
    widening = 6 if ITEM_BYTES[problem.dtype] == 1 else 4
    return widening * (problem.bytes_moved - outputs) + (11 if problem.bias else 9) * outputs


class DenseTrial:
    """Sets of operands that share no memory, so that no call finds its inputs in the cache."""

    def __init__(self, call: Call, copies: int, device: torch.device) -> None:
        self._call, self._problem = call, (problem := call.problem)
        self._bounds: dict[tuple[bool, float], Bounds] = {}
        m, n, scale = problem.m, problem.n, problem.variant.scale
        a, b, c = (_copies(matrix, problem.batch, copies, device) for matrix in call[1:])

        def scales(*shape: int) -> torch.Tensor | None:
            shape = shape if scale == "row" else ()
            return None if scale == "none" else torch.empty(shape, device=device).uniform_(0.5, 1)

        self.sets = [
            Operands(
                *self._in_layout(a[copy], b[copy]),
                c[copy],
                c[copy].new_empty(n).normal_() if problem.bias else None,
                scales(m, 1),
                scales(1, n),
            )
            for copy in range(copies)
        ]
        if problem.variant.preshuffled:
            self.sets = [each._replace(b=shuffled(each.b)) for each in self.sets]

    def prepare(self) -> None:
        """Makes the references that the first check would."""
        for exact in (False, True):
            self._checked_with(exact, rounds_once=True)

    def is_right(self, run: Runner, rounds_once: bool = True) -> bool:
        """Whether `run` writes every element of a poisoned output, and writes it right.

        It runs twice. Normal operands show a loss of precision, within a margin that grows with K.
        Operands whose sums are exact need no such margin, and show a term that is left out.
        """
        for exact in (False, True):
            operands, bounds = self._checked_with(exact, rounds_once)
            operands.c.fill_(math.nan)
            run(operands)
            if not torch.equal(operands.c.clamp(*bounds), operands.c):  # NaN is unequal
                return False
        return True

    def _checked_with(self, exact: bool, rounds_once: bool) -> tuple[Operands, Bounds]:
        if exact:
            rounds_bias = self._problem.bias and not rounds_once
            operands, margin = self._exact, _ROUNDED_BIAS_MARGIN if rounds_bias else _BIAS_MARGIN
        else:  # the root is an output's typical size
            typical = math.sqrt(self._problem.k + 1)
            operands, margin = self.sets[0], self._slack(rounds_once) * typical
        if (exact, margin) not in self._bounds:
            self._bounds[exact, margin] = self._reference_bounds(operands, margin)
        return operands, self._bounds[exact, margin]

    @cached_property
    def _exact(self) -> Operands:
        """Matrices of 0 and ±1, and scales of 1 or 2, with the first set's output and bias."""
        problem, usual = self._problem, self.sets[0]
        stored = (_copies(each, problem.batch, 1, usual.c.device)[0] for each in self._call[1:3])
        a, b = self._in_layout(*stored)
        # Zeros go to the side with more lines, where they leave the fewest places of K untried.
        a.copy_(_signs(a, thinned=problem.m > problem.n))
        b.mT.copy_(_signs(b.mT, thinned=problem.m <= problem.n))
        b = shuffled(b) if problem.variant.preshuffled else b
        scale_a, scale_b = (None if each is None else _ones_and_twos(each) for each in usual[4:])
        return usual._replace(a=a, b=b, scale_a=scale_a, scale_b=scale_b)

    def _in_layout(self, a: torch.Tensor, b: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        layout = self._problem.layout
        return a if layout[0] == "r" else a.mT, b if layout[1] == "r" else b.mT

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

    def _reference_bounds(self, operands: Operands, margin: float) -> Bounds:
        """Rounding keeps order, so a sum within the margin rounds to within these."""
        problem = self._problem
        a, b, c, bias, scale_a, scale_b = operands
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


def _signs(like: torch.Tensor, thinned: bool) -> torch.Tensor:
    """K is the last side. Where `thinned`, most of the elements between its ends are zero."""
    signs = torch.empty(like.shape, dtype=torch.bfloat16, device=like.device)
    signs.bernoulli_().mul_(2).sub_(1)
    inner = signs[..., _EXACT_END:-_EXACT_END]
    if thinned and (length := inner.shape[-1]) > _EXACT_INNER:
        inner *= torch.empty_like(inner, dtype=torch.bool).bernoulli_(_EXACT_INNER / length)
    signs[..., 0, -_AGREEING:] = 1
    return signs


def _ones_and_twos(like: torch.Tensor) -> torch.Tensor:
    return torch.randint_like(like, 1, 3) if like.dim() else torch.full_like(like, 2)


def _copies(matrix: Matrix, batch: int, copies: int, device: torch.device) -> list[torch.Tensor]:
    span = round_up(batch * matrix.batch_stride, _SLICE_ELEMENTS)
    dtype = getattr(torch, matrix.pointer.dtype)
    drawn = dtype if dtype.itemsize > 1 else torch.bfloat16  # torch cannot draw fp8
    memory = torch.randn(copies * span, dtype=drawn, device=device).to(dtype)
    shape = (batch, matrix.rows, matrix.length)
    strides = (matrix.batch_stride, matrix.row_stride, 1)
    first = 0 if batch > 1 else 1
    return [memory.as_strided(shape[first:], strides[first:], i * span) for i in range(copies)]
