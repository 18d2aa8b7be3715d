"""Block-scaled GEMM as an operation."""

from collections.abc import Collection, Sequence
from itertools import islice
from types import MappingProxyType
from typing import Any

import numpy as np

from gemmpick.core.dtypes import FP8
from gemmpick.core.errors import InputError
from gemmpick.core.features import Features
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.key import Key
from gemmpick.core.operation import BuiltInOperation, Work
from gemmpick.kernels.block_scaled import sampling
from gemmpick.kernels.block_scaled.features import block_features
from gemmpick.kernels.block_scaled.problem import BLOCK, NAME, TORCH_MULTIPLE, as_dense, key_of
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.kernels.dense.features import usual_flops


def _rows(key: Key) -> str:
    m = as_dense(key).m
    return "up to 64" if m <= 64 else "65 to 512" if m <= 512 else "over 512"


class BlockScaledGemm(BuiltInOperation):
    name = NAME
    dtypes = (FP8,)
    rows = "m"
    incomparable = "padded"
    groupings = MappingProxyType({"rows": _rows, "out_dtype": lambda key: as_dense(key).out_dtype})

    def problem(self, **named: Any) -> Key:
        if (operation := named.pop("operation", NAME)) != NAME:
            raise InputError(f"operation must be {NAME}, not {operation!r}")
        if unknown := named.keys() - {"m", "n", "k", "out_dtype"}:
            raise InputError(f"{NAME} has the keys m, n, k and out_dtype, and no {min(unknown)}")
        if missing := {"m", "n", "k"} - named.keys():
            raise InputError(f"{NAME} needs {', '.join(sorted(missing))}")
        return key_of(**named)

    def refusal(self, problem: Key) -> str | None:
        m, n, k = as_dense(problem)[:3]
        if not (m and n and k):
            return "an empty product runs no kernel"
        return "block scales need N and K to be multiples of 16" if n % 16 or k % 16 else None

    def shape(self, problem: Key, split_by: str = "mnk") -> object:
        return tuple(problem.as_dict()[side] for side in split_by)

    def is_comparable_with_vendor(self, problem: Key) -> bool:
        """At other counts of rows, the vendor's time includes padding A."""
        return as_dense(problem).m % TORCH_MULTIPLE == 0

    def features(
        self,
        problems: Sequence[Key],
        best_us: np.ndarray,
        instances: Sequence[Instance],
        gpu: Gpu,
        margin: float,
    ) -> Features:
        return block_features(instances, gpu, margin, usual_flops(map(as_dense, problems)))

    def sample(
        self,
        count: int,
        seed: int,
        dtypes: Sequence[str],
        layouts: Sequence[str] = (),
        excluded: Collection[Any] = (),
    ) -> list[Key]:
        if set(dtypes) - {FP8}:
            raise InputError(f"{NAME} takes only {FP8}, not {min(set(dtypes) - {FP8})}")
        if layouts and "rc" not in layouts:
            raise InputError(f"{NAME} takes only the layout rc, not {layouts[0]}")
        return list(islice(sampling.keys(seed, excluded), count))

    def work(self, problem: Key) -> Work:
        dense = as_dense(problem)
        scales = (dense.m + ceil_div(dense.n, BLOCK)) * ceil_div(dense.k, BLOCK)
        return Work(dense.flops, dense.bytes_moved + 4 * scales, FP8)


OPERATION = BlockScaledGemm()
