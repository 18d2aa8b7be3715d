"""Random operands for a product of two matrices, and its check against a wider reference."""

import math
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.problem import Problem
from gemmpick.kernels.backends.launch import Matrix
from gemmpick.kernels.backends.plan import Runner
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.common.rounding import round_up
from gemmpick.kernels.common.trial import Trial, slack

_SLICE_ELEMENTS = 512  # slices start on a multiple of this, as allocations do
_REFERENCE_ELEMENTS = 2**26
# An output of the exact operands sums about 1,024 terms of ±1 at most. Every partial sum is then an
# integer under 256, which even bfloat16 holds. Half of the terms lie at the two ends of K.
_EXACT_END, _EXACT_INNER = 256, 512
_AGREEING = 64  # last terms of the first output, which are all 1 so that they cannot cancel
_BIAS_MARGIN = 2**-10  # for adding the bias in float32
_ROUNDED_BIAS_MARGIN = 4  # for adding it to a partial sum in the output's type: one scaled term


class Operands(NamedTuple):
    """The tensors of a call, in the order of `Slot`."""

    a: Tensor
    b: Tensor
    c: Tensor
    bias: Tensor | None = None
    scale_a: Tensor | None = None
    scale_b: Tensor | None = None


class ProductTrial(Trial):
    """A subclass says how the operation's operands differ from two plain matrices."""

    def __init__(self, problem: Problem, copies: int, device: torch.device, seed: int = 0) -> None:
        super().__init__(problem, copies, device, seed)
        self._problem, self._call = problem, Call.of(problem)
        self._bounds: dict[tuple[bool, float], tuple[Tensor, Tensor]] = {}
        self.sets = []
        for a, b, c in zip(*(self._copies(each, copies) for each in self._call[1:]), strict=True):
            bias = self._random.normal([problem.n], problem.out_dtype) if problem.bias else None
            operands = Operands(*self._in_layout(a, b), c, bias)
            self.sets.append(self._completed(operands, is_exact=False))

    def _completed(self, plain: Operands, is_exact: bool) -> Operands:
        """The operands that a kernel takes. With `is_exact`, their scales keep the sums exact."""
        raise NotImplementedError

    def _for_reference(self, operands: Operands) -> Operands:
        """The same product, of plain matrices and with no scales that vary along K."""
        raise NotImplementedError

    @staticmethod
    def memory_needed(problem: Problem) -> int:
        """Bytes for both kinds of operands, their wider copies, the output and its bounds."""
        outputs = problem.batch * problem.m * problem.n * ITEM_BYTES[problem.out_dtype]
        widening = 6 if ITEM_BYTES[problem.dtype] == 1 else 4
        return widening * (problem.bytes_moved - outputs) + (11 if problem.bias else 9) * outputs

    def is_right(self, run: Runner, rounds_once: bool = True) -> bool:
        """Runs twice, into an output that is all NaN.

        Normal operands show a loss of precision, within a margin that grows with K. Operands whose
        sums are exact need no such margin, and show a term that is left out.
        """
        for operands, bounds in [self._checked_with(x, rounds_once) for x in (False, True)]:
            operands.c.fill_(math.nan)
            run(operands)
            if not torch.equal(operands.c.clamp(*bounds), operands.c):  # NaN is unequal
                return False
        return True

    def _checked_with(
        self, is_exact: bool, rounds_once: bool
    ) -> tuple[Operands, tuple[Tensor, Tensor]]:
        problem, variant = self._problem, self._problem.variant
        if is_exact:
            rounds_bias = problem.bias and not rounds_once
            operands, margin = self._exact, _ROUNDED_BIAS_MARGIN if rounds_bias else _BIAS_MARGIN
        else:
            operands = self.sets[0]
            allowed = slack(problem.k, problem.dtype, operands.c.dtype, rounds_once)
            allowed += 2**-6 * variant.tf32 + problem.k * 2**-16 * variant.fast_accum
            margin = allowed * math.sqrt(problem.k + 1)  # the root is an output's typical size
        if (is_exact, margin) not in self._bounds:
            with torch.autocast(operands.c.device.type, enabled=False):
                self._bounds[is_exact, margin] = self._reference_bounds(operands, margin)
        return operands, self._bounds[is_exact, margin]

    @cached_property
    def _exact(self) -> Operands:
        """Matrices of 0 and ±1, with the first set's output and bias."""
        problem, usual = self._problem, self.sets[0]
        a, b = self._in_layout(*(self._copies(each, 1)[0] for each in self._call[1:3]))
        # Zeros go to the side with more lines, where they leave the fewest places of K untried.
        a.copy_(self._signs(a, is_thinned=problem.m > problem.n))
        b.mT.copy_(self._signs(b.mT, is_thinned=problem.m <= problem.n))
        return self._completed(Operands(a, b, usual.c, usual.bias), is_exact=True)

    def _in_layout(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        layout = self._problem.layout
        return a if layout[0] == "r" else a.mT, b if layout[1] == "r" else b.mT

    def _reference_bounds(self, operands: Operands, margin: float) -> tuple[Tensor, Tensor]:
        """Rounding keeps order, so a sum within the margin rounds to within these."""
        problem = self._problem
        a, b, c, bias, scale_a, scale_b = self._for_reference(operands)
        least, most = c.new_empty(c.shape), c.new_empty(c.shape)
        wide = torch.float64 if problem.dtype == "float32" else torch.float32
        wide_b = b.to(wide)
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

    def _signs(self, like: Tensor, is_thinned: bool) -> Tensor:
        """K is the last side. If `is_thinned`, most of the elements between its ends are zero."""
        generator = self._random.generator
        signs = like.new_empty(like.shape, dtype=torch.bfloat16)
        signs.bernoulli_(generator=generator).mul_(2).sub_(1)
        inner = signs[..., _EXACT_END:-_EXACT_END]
        if is_thinned and (length := inner.shape[-1]) > _EXACT_INNER:
            kept = torch.empty_like(inner, dtype=torch.bool)
            inner *= kept.bernoulli_(_EXACT_INNER / length, generator=generator)
        signs[..., 0, -_AGREEING:] = 1
        return signs

    def _copies(self, matrix: Matrix, copies: int) -> list[Tensor]:
        batch = self._problem.batch
        span = round_up(batch * matrix.batch_stride, _SLICE_ELEMENTS)
        memory = self._random.normal([copies * span], matrix.pointer.dtype)
        shape = (batch, matrix.rows, matrix.length)
        strides = (matrix.batch_stride, matrix.row_stride, 1)
        first = 0 if batch > 1 else 1
        return [memory.as_strided(shape[first:], strides[first:], i * span) for i in range(copies)]
