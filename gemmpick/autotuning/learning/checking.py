"""Deciding which of a kernel's configs gave the right output."""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from gemmpick.core.errors import InputError

Output = list[torch.Tensor]

# Relative to an element's size plus a typical one's. That of float32 allows for TF32.
_TOLERANCES = {torch.float64: 1e-7, torch.float32: 5e-3, torch.float16: 1e-2, torch.bfloat16: 4e-2}
_FP8_TOLERANCE = 0.25
_AT_ONCE = 2**26  # elements


def output_of(returned: Any, function: str) -> Output:
    """Copied, since the next call may write the same memory."""
    tensors = [each for each in tree_leaves(returned) if isinstance(each, torch.Tensor)]
    if not tensors:
        raise InputError(f"{function} must return the output, as tensors, not {returned!r:.100}")
    return [each.detach().clone() for each in tensors]


class OutputCheck:
    """With no reference, the output that most configs give is right, unless it has more NaNs."""

    def __init__(self, reference: Output | None, tolerance: float | None) -> None:
        self._has_reference, self._tolerance = reference is not None, tolerance
        self._groups: list[tuple[Output, list[str]]] = [(reference, [])] if reference else []

    def add(self, name: str, output: Output) -> None:
        for expected, names in self._groups:
            if len(output) == len(expected) and all(map(self._agrees, output, expected)):
                names.append(name)
                return
        self._groups.append(([] if self._has_reference else output, [name]))

    def right(self, key: object) -> list[str]:
        """Raises InputError where no config can be trusted."""
        seeding = "Draw inputs from the global generator of torch, NumPy or `random`"
        if self._has_reference:
            if len(self._groups) > 1 and not self._groups[0][1]:
                raise InputError(
                    f"no config agrees with the reference at {key}. {seeding}, in the same order "
                    "in both functions, or raise `tolerance`"
                )
            return self._groups[0][1]
        ranked = sorted((_nans(output), -len(names), names) for output, names in self._groups)
        if len(ranked) > 1 and ranked[0][:2] == ranked[1][:2]:
            raise InputError(
                f"{ranked[0][2][0]} and {ranked[1][2][0]} give different outputs at {key}, and no "
                f"majority says which is right. {seeding}, and pass `reference`"
            )
        return ranked[0][2] if ranked else []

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


def _nans(output: Output) -> int:
    return sum(int(each.isnan().sum()) for each in output)
