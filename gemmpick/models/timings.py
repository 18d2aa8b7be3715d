"""A dataset as matrices, with a row for each problem and a column for each instance."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress

import numpy as np

from gemmpick.core.bounded import factors_of, modulus_of, value_of
from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR, VENDOR_FAMILY, Instance
from gemmpick.core.legality import Legality, unknown_quantities
from gemmpick.core.problem import Problem
from gemmpick.dataset import Dataset, Outcome
from gemmpick.dataset.content import EXTERNAL
from gemmpick.dataset.kinds import kinds_of, legal_where_timed
from gemmpick.kernels import operation_of
from gemmpick.models.shown_bounds import with_shown_bounds
from gemmpick.selector.file import SelectorFile

MAX_PAIRS = 50_000_000


@dataclass(frozen=True, eq=False)
class Timings:
    problems: list[Problem]
    instances: list[Instance]  # legal only on the kinds of problem that they ran
    counts: np.ndarray
    time_us: np.ndarray  # chooses winners; infinite where there is no time
    score_us: np.ndarray  # scores them
    failed: np.ndarray
    table: Timings | None = None  # of timings from elsewhere: all of them, just as they were listed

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
        timings = cls(problems, legal, np.asarray(dataset.counts), time_us, score_us, failed)
        return timings._within_shown_bounds() if dataset.method == EXTERNAL else timings

    def _within_shown_bounds(self) -> Timings:
        """Of someone else's kernel we know only where it ran, and what its user states.

        A pair that a table leaves out, outside those bounds, counts as failed. So a pick there is
        reported, as it would be had the table listed the failure.
        """
        timed, listed = self.timed, self.timed | self.failed
        # Beside an instance that is listed everywhere, the others are not there as winners.
        has_reference = listed.all(axis=0).any() and not self.has_one_instance.all()
        are_winners = self.usable().has_one_instance.mean() > 0.5 and not has_reference
        admitted = legal_pairs(self.problems, self.instances)
        instances = with_shown_bounds(
            self.instances, self.problems, timed, self.failed, admitted, are_winners
        )
        failed = self.failed
        if not are_winners:
            failed = failed | (_outside_bounds(self.problems, instances) & admitted & ~timed)
        return replace(self, instances=instances, failed=failed, table=self)

    def as_if_unseen(self, file: SelectorFile) -> SelectorFile:
        """`file` as it would be had its table not shown what can run these held-out problems.

        This is the file to score. The user's own keeps the bounds of every row, which are safer.
        """
        if self.table is None:
            return file
        unseen = set(self.problems)
        seen = self.table.where(np.array([each not in unseen for each in self.table.problems]))
        learnt = compress(seen._within_shown_bounds().instances, seen.timed.sum(axis=0))
        bounds = {instance.name: instance.legality.bounds for instance in learnt}

        def rebounded(instance: Instance) -> Instance:
            if instance.name not in bounds:
                return instance._replace(legality=Legality(kinds=()))
            return instance._replace(
                legality=instance.legality._replace(bounds=bounds[instance.name])
            )

        measured = {problem: at for problem, at in file.measured.items() if problem not in unseen}
        return file._replace(instances=tuple(map(rebounded, file.instances)), measured=measured)

    def where(self, keep: np.ndarray) -> Timings:
        """The problems that the boolean `keep` marks."""
        counts, time_us, score_us, failed = (
            matrix[keep] for matrix in (self.counts, self.time_us, self.score_us, self.failed)
        )
        problems = list(compress(self.problems, keep))
        return Timings(problems, self.instances, counts, time_us, score_us, failed, self.table)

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
    kinds, kind_of = kinds_of(problems)
    legal = ~_outside_bounds(problems, instances).T
    for admitted, instance in zip(legal, instances, strict=True):
        if (allowed := instance.legality.kinds) is not None:
            admitted &= np.array([kind in allowed for kind in kinds], bool)[kind_of]
    return legal.T


def _outside_bounds(problems: Sequence[Problem], instances: Sequence[Instance]) -> np.ndarray:
    numbers = [problem.numbers for problem in problems]

    @cache
    def values(quantity: str) -> np.ndarray:
        if modulus := modulus_of(quantity):
            return values(quantity.rpartition("%")[0]) % modulus
        if factors_of(quantity) == ((quantity,), ()):
            return np.array([own[quantity] for own in numbers])
        return np.array([value_of(quantity, own) for own in numbers])

    outside = np.zeros((len(instances), len(problems)), bool)
    for broken, instance in zip(outside, instances, strict=True):
        for quantity, least, most in instance.legality.bounds:
            broken |= ~((least <= values(quantity)) & (values(quantity) <= most))
    return outside.T
