"""Which problems are held out: a hash of the shape decides, so new data moves no old problem."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gemmpick.core.errors import InputError
from gemmpick.core.problem import Problem
from gemmpick.kernels import operation_of

FEWEST_SHAPES = 10
_VALIDATION_SHARE = 0.2


class Split(NamedTuple):
    by: str = "mnk"  # or "nk", where a held-out weight matrix is new at every m
    share: float = 0.15
    seed: int = 0

    @classmethod
    def checked(cls, by: str, share: float, seed: int) -> Split:
        if by not in ("mnk", "nk"):
            raise InputError(f"unknown split {by!r}: use mnk or nk")
        if not 0 <= share <= 0.9:
            raise InputError(f"the share held out must be from 0 to 0.9, not {share}")
        return cls(by, share, seed)

    @classmethod
    def recorded(cls, about: Mapping[str, Any]) -> Split | None:
        """The one that a selector says it was trained with."""
        try:
            split = about["split"]
            return cls.checked(str(split["by"]), float(split["share"]), int(split["seed"]))
        except (KeyError, TypeError, ValueError, OverflowError):
            return None

    def held_out(self, problems: Sequence[Problem]) -> np.ndarray:
        return self._hashes(problems) < self.share

    def suited_to(self, problems: Sequence[Problem]) -> Split:
        """With a share that leaves neither side empty, or none where shapes are too few."""
        drawn = np.unique(self._hashes(problems))
        if self.share == 0 or len(drawn) < FEWEST_SHAPES:
            return self._replace(share=0.0)
        return self._replace(
            share=float(np.clip(self.share, math.nextafter(drawn[0], 1), drawn[-1]))
        )

    def for_validation(self, training: Sequence[Problem]) -> Split:
        """With another seed, because no training shape has a low hash under this split's own."""
        return Split(self.by, _VALIDATION_SHARE, self.seed + 1).suited_to(training)

    def _hashes(self, problems: Sequence[Problem]) -> np.ndarray:
        keys = (f"{self.seed} {operation_of(each).shape(each, self.by)}" for each in problems)
        digests = (hashlib.sha256(key.encode()).digest() for key in keys)
        return np.array([int.from_bytes(digest[:6]) / 2**48 for digest in digests])
