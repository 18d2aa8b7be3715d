"""A dataset as matrices, with a row for each problem and a column for each instance."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR, VENDOR_FAMILY, Instance
from gemmpick.core.key import Key
from gemmpick.core.legality import unknown_quantities
from gemmpick.core.problem import Problem
from gemmpick.core.quantities import Quantities, quantities
from gemmpick.dataset import Dataset, Outcome
from gemmpick.dataset.kinds import kinds_of, legal_where_timed
from gemmpick.kernels import operation_of

MAX_PAIRS = 50_000_000


@dataclass(frozen=True, eq=False)
class Timings:
    problems: list[Problem]
    instances: list[Instance]  # legal only for the layouts and dtypes on which they ran
    counts: np.ndarray
    time_us: np.ndarray  # chooses winners; infinite where there is no time
    score_us: np.ndarray  # scores them
    failed: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset) -> Timings:
        """An instance that was ever wrong counts as failed everywhere."""
        problems, instances, rows = dataset.problems, list(dataset.instances.values()), dataset.rows
        shape = len(problems), len(instances)
        if shape[0] * shape[1] > MAX_PAIRS:
            raise InputError(
                f"{shape[0]:,} problems by {shape[1]:,} instances is past the limit of "
                f"{MAX_PAIRS:,} pairs: leave out instances that never win"
            )
        if unknown := unknown_quantities((each.legality for each in instances), problems):
            raise InputError(f"the dataset has a bound on the unknown quantity {unknown[0]!r}")
        at = rows["problem"].to_numpy(), rows["instance"].cat.codes.to_numpy()
        time_us, score_us = np.full(shape, np.inf), np.full(shape, np.inf)
        time_us[at] = rows["time_us"].fillna(np.inf)
        score_us[at] = rows["score_us"].fillna(rows["time_us"]).fillna(np.inf)
        failed = np.zeros(shape, bool)
        failed[at] = rows["outcome"] != Outcome.OK
        ever_wrong = np.unique(at[1][rows["outcome"] == Outcome.WRONG])
        if wrong := [column for column in ever_wrong if instances[column] != VENDOR]:
            names = ", ".join(instances[column].name for column in wrong)
            warnings.warn(f"left out for giving a wrong result: {names}", stacklevel=2)
            failed[:, wrong] = True
        time_us[failed] = score_us[failed] = np.inf
        if not np.isfinite(time_us).any():
            raise InputError("the dataset has no usable timing: all failed or were wrong")
        legal = legal_where_timed(instances, problems, *np.nonzero(np.isfinite(time_us)))
        if VENDOR in instances:  # torch's own call is the last resort, so it is not narrowed
            column = instances.index(VENDOR)
            legal[column] = instances[column]
        return cls(problems, legal, np.asarray(dataset.counts), time_us, score_us, failed)

    def where(self, keep: np.ndarray) -> Timings:
        """The problems that the boolean `keep` marks."""
        matrices = (self.counts, self.time_us, self.score_us, self.failed)
        problems = list(compress(self.problems, keep))
        return Timings(problems, self.instances, *(matrix[keep] for matrix in matrices))

    def usable(self) -> Timings:
        """The problems on which something was timed."""
        return self.where(self.timed.sum(axis=1) > 0)

    @property
    def timed(self) -> np.ndarray:
        return np.isfinite(self.time_us)

    @property
    def has_one_instance(self) -> np.ndarray:
        """The problems that list one instance, and so do not show how much slower others are."""
        return (self.timed | self.failed).sum(axis=1) == 1

    @property
    def comparable_with_vendor(self) -> np.ndarray:
        found = [operation_of(each).is_comparable_with_vendor(each) for each in self.problems]
        return np.array(found, bool)

    @property
    def winners(self) -> dict[Problem, int]:
        """The column of each problem's fastest instance. Each must have one."""
        return dict(zip(self.problems, self.time_us.argmin(axis=1).tolist(), strict=True))

    @property
    def fastest_instances(self) -> dict[Problem, Instance]:
        return {problem: self.instances[column] for problem, column in self.winners.items()}

    @property
    def efficiency(self) -> np.ndarray:
        """The best time over each time, and 0 where there is none."""
        return self.time_us.min(axis=1, keepdims=True) / self.time_us

    @property
    def weights(self) -> np.ndarray:
        """Of mean 1. Only half follows the counts, so that no frequent shape dominates."""
        return (1 + self.counts / self.counts.mean()) / 2

    @property
    def vendor(self) -> int | None:
        """The column of torch's own call, or else of the vendor instance that was timed most."""
        if VENDOR in self.instances:
            return self.instances.index(VENDOR)
        times = self.timed.sum(axis=0) * is_vendor(self.instances)
        return int(times.argmax()) if times.any() else None


def is_vendor(instances: Sequence[Instance]) -> np.ndarray:
    return np.array([instance.family == VENDOR_FAMILY for instance in instances])


def legal_pairs(problems: Sequence[Problem], instances: Sequence[Instance]) -> np.ndarray:
    """`Legality.admits` for every pair at once."""
    values = _bounded_quantities(problems, instances)
    kinds, kind_of = kinds_of(problems)
    legal = np.ones((len(instances), len(problems)), bool)
    for admitted, instance in zip(legal, instances, strict=True):
        if (allowed := instance.legality.kinds) is not None:
            admitted &= np.array([kind in allowed for kind in kinds])[kind_of]
        for name, least, most in instance.legality.bounds:
            admitted &= (least <= values[name]) & (values[name] <= most)
    return legal.T


def _bounded_quantities(problems: Sequence[Any], instances: Sequence[Instance]) -> dict[str, Any]:
    if all(isinstance(problem, Key) for problem in problems):
        names = {name for instance in instances for name, _, _ in instance.legality.bounds}
        return {name: np.array([key.quantity(name) for key in problems]) for name in names}
    return dict(zip(Quantities._fields, np.array(list(map(quantities, problems))).T, strict=True))
