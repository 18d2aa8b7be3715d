"""Deciding which of a kernel's configs gave the right output."""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from gemmpick.core.errors import InputError

Output = list[torch.Tensor]

# Relative to an element's magnitude plus the mean magnitude. That of float32 allows for TF32.
_TOLERANCES = {torch.float64: 1e-7, torch.float32: 5e-3, torch.float16: 1e-2, torch.bfloat16: 4e-2}
_FP8_TOLERANCE = 0.25
_AT_ONCE = 2**26  # elements compared in one step, which bounds the memory that it takes


def output_of(returned: Any, function: str) -> Output:
    """Copied, since the next call may write the same memory."""
    tensors = [each for each in tree_leaves(returned) if isinstance(each, torch.Tensor)]
    if not tensors:
        raise InputError(f"{function} must return the output, as tensors, not {returned!r:.100}")
    return [each.detach().clone() for each in tensors]


class OutputCheck:
    """Compares each output with the reference or, if there is none, with the first config's."""

    def __init__(self, reference: Output | None, tolerance: float | None) -> None:
        self._expected, self._tolerance = reference, tolerance
        self._has_reference = reference is not None
        self._agreeing: list[str] = []
        self._differing: list[str] = []

    def add(self, name: str, output: Output) -> None:
        expected = self._expected = self._expected or output
        agrees = len(output) == len(expected) and all(map(self._agrees, output, expected))
        (self._agreeing if agrees else self._differing).append(name)

    def right(self, key: object) -> list[str]:
        """The names of the right configs. Raises InputError where none can be trusted."""
        seeding = "Draw inputs from the global generator of torch, NumPy or `random`"
        # A majority proves nothing: configs with one block size share their faults.
        if self._differing and not self._has_reference:
            raise InputError(
                f"{self._agreeing[0]} and {self._differing[0]} give different outputs at {key}. "
                f"Pass `reference=`, a function that returns the right output. {seeding}"
            )
        if self._differing and not self._agreeing:
            raise InputError(
                f"no config agrees with the reference at {key}. {seeding}, in the same order "
                "in both functions, or raise `tolerance`"
            )
        return self._agreeing

    def _agrees(self, given: torch.Tensor, expected: torch.Tensor) -> bool:
        if given.shape != expected.shape:
            return False
        expected = expected.to(given.device)
        if not given.is_floating_point():
            return bool((given == expected).all())
        usual = _TOLERANCES.get(given.dtype, _FP8_TOLERANCE)
        tolerance = usual if self._tolerance is None else self._tolerance
        wide = torch.float64 if given.dtype == torch.float64 else torch.float32
        for one, other in zip(
            *(x.flatten().split(_AT_ONCE) for x in (given, expected)), strict=True
        ):
            other = other.to(wide)
            typical = other.abs().nan_to_num(0, 0, 0).mean().nan_to_num().item()
            # Under the least normal number, an output has no relative precision.
            margin = tolerance * (typical + torch.finfo(given.dtype).tiny)
            if not torch.allclose(one.to(wide), other, tolerance, margin, equal_nan=True):
                return False
        return True
