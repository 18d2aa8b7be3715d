"""A dataset as arrays, with a row for each pair of a problem and an instance that was tried."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, reduce
from itertools import compress
from typing import NamedTuple

import numpy as np

from gemmpick.core.bounded import factors_of, modulus_of, value_of
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, VENDOR_FAMILY, Instance
from gemmpick.core.legality import Legality, unknown_quantities
from gemmpick.core.problem import Problem
from gemmpick.dataset import Dataset, Outcome
from gemmpick.dataset.baselines import baselines_of
from gemmpick.dataset.content import EXTERNAL
from gemmpick.dataset.kinds import kinds_of, legal_where_timed
from gemmpick.kernels import operation_of
from gemmpick.models.checked_forms import (
    CheckedForms,
    checked_forms,
    in_checked_forms,
    sampled_families,
)
from gemmpick.models.shown_bounds import with_shown_bounds
from gemmpick.selector.file import SelectorFile

MAX_PAIRS = 250_000_000  # which pairs are legal is kept as a byte for each
_MOST_NAMED = 10


@dataclass(frozen=True, eq=False)
class Timings:
    """The rows are sorted by problem, and then by column, which is a position in `instances`."""

    problems: list[Problem]
    instances: list[Instance]  # legal only on the kinds of problem that they ran
    counts: np.ndarray  # for each problem
    baselines: list[Instance | None]  # for each problem, the kernel that torch ran
    problem_at: np.ndarray  # for each row, as are the next four
    instance_at: np.ndarray
    time_us: np.ndarray  # chooses winners; infinite where there is no time
    score_us: np.ndarray  # scores them
    failed: np.ndarray
    # Pairs that count as failed without a row, by problem and column. One line may serve all.
    ruled_out: np.ndarray
    checked: CheckedForms = field(default_factory=dict)
    table: Timings | None = None  # of timings from elsewhere: all of them, just as they were listed

    @classmethod
    def of(cls, dataset: Dataset, checked: CheckedForms | None = None) -> Timings:
        """An instance that was ever wrong counts as failed everywhere.

        `checked` is what other datasets of the same compute capability show.
        """
        problems, instances, rows = dataset.problems, list(dataset.instances.values()), dataset.rows
        if len(problems) * len(instances) > MAX_PAIRS:
            raise InputError(
                f"{len(problems):,} problems by {len(instances):,} instances is past the limit of "
                f"{MAX_PAIRS:,} pairs: leave out instances that never win"
            )
        if unknown := unknown_quantities((each.legality for each in instances), problems):
            raise InputError(f"the dataset has a bound on the unknown quantity {unknown[0]!r}")
        problem_at = rows["problem"].to_numpy(np.intp)
        instance_at = rows["instance"].cat.codes.to_numpy(np.intp)
        is_wrong = _ever_wrong(instances, instance_at[rows["outcome"] == Outcome.WRONG])
        failed = np.asarray(rows["outcome"] != Outcome.OK) | is_wrong[instance_at]
        time_us, score_us = (
            np.where(failed, np.inf, column.fillna(np.inf))
            for column in (rows["time_us"], rows["score_us"].fillna(rows["time_us"]))
        )
        if not (timed := np.isfinite(time_us)).any():
            raise InputError("the dataset has no usable timing: all failed or were wrong")
        legal = legal_where_timed(instances, problems, problem_at[timed], instance_at[timed])
        if VENDOR in instances:  # torch's own call is the last resort, so it is not narrowed
            column = instances.index(VENDOR)
            legal[column] = instances[column]
        by_problem = np.asarray(dataset.counts), baselines_of(dataset)
        by_row = problem_at, instance_at, time_us, score_us, failed
        timings = cls(problems, legal, *by_problem, *by_row, is_wrong[None])
        if dataset.method == EXTERNAL:
            return timings._within_shown_bounds()
        checked = checked_forms(dataset, checked)
        sampled = sampled_families(dataset)
        narrowed = in_checked_forms(instances, checked, operation_of(problems[0]), sampled)
        legal = [narrowed.get(column, each) for column, each in enumerate(legal)]
        return replace(timings, instances=legal, checked=checked)

    @classmethod
    def of_times(
        cls,
        problems: list[Problem],
        instances: list[Instance],
        pairs: Sequence[np.ndarray],
        time_us: np.ndarray,
    ) -> Timings:
        """With no failure. `pairs` are positions, in the order that `np.nonzero` gives."""
        counts, failed = np.ones(len(problems), int), np.zeros(len(time_us), bool)
        by_row = pairs[0], pairs[1], time_us, time_us, failed
        ruled_out = np.zeros((1, len(instances)), bool)
        return cls(problems, instances, counts, [None] * len(problems), *by_row, ruled_out)

    def _within_shown_bounds(self) -> Timings:
        """Of someone else's kernel we know only where it ran, and what its user states.

        A pair that a table leaves out, outside those bounds, counts as failed. So a pick there is
        reported, as it would be had the table listed the failure.
        """
        timed, failed = self.marking(self.timed), self.failures
        # Beside an instance that is listed everywhere, the others are not there as winners.
        has_reference = (timed | failed).all(axis=0).any() and not self.has_one_instance.all()
        are_winners = self.usable().has_one_instance.mean() > 0.5 and not has_reference
        admitted = legal_pairs(self.problems, self.instances)
        instances = with_shown_bounds(
            self.instances, self.problems, timed, failed, admitted, are_winners
        )
        ruled_out = self.ruled_out
        if not are_winners:
            ruled_out = ruled_out | (admitted & ~legal_pairs(self.problems, instances) & ~timed)
        return replace(self, instances=instances, ruled_out=ruled_out, table=self)

    def as_if_unseen(self, file: SelectorFile) -> SelectorFile:
        """`file` as it would be had its table not shown what can run these held-out problems.

        This is the file to score. The user's own keeps the bounds of every row, which are safer.
        """
        if self.table is None:
            return file
        unseen = set(self.problems)
        seen = self.table.where(np.array([each not in unseen for each in self.table.problems]))
        learnt = compress(seen._within_shown_bounds().instances, seen.timed_by_instance)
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
        rows = self._with_rows(keep[self.problem_at])
        return replace(
            rows,
            problems=list(compress(self.problems, keep)),
            counts=self.counts[keep],
            baselines=list(compress(self.baselines, keep)),
            problem_at=(np.cumsum(keep) - 1)[rows.problem_at],
            ruled_out=self.ruled_out[keep] if len(self.ruled_out) == len(keep) else self.ruled_out,
        )

    def usable(self) -> Timings:
        """The problems on which something was timed."""
        return self.where(self.timed_by_problem > 0)

    def with_instances(self, instances: Sequence[Instance]) -> Timings:
        """The same columns, with other legalities."""
        return replace(self, instances=list(instances))

    def with_columns(self, instances: Sequence[Instance]) -> Timings:
        """With a column for each of these, which are matched by name, and for no others."""
        moved = columns_in(instances, self.instances)
        ruled_out = np.zeros((len(self.ruled_out), len(instances)), bool)
        ruled_out[:, moved[moved >= 0]] = self.ruled_out[:, moved >= 0]
        instance_at = moved[self.instance_at]
        order = np.lexsort((instance_at, self.problem_at))
        found = replace(
            self, instances=list(instances), instance_at=instance_at, ruled_out=ruled_out
        )
        return found._with_rows(order[instance_at[order] >= 0])

    def _with_rows(self, at: np.ndarray) -> Timings:
        names = "problem_at", "instance_at", "time_us", "score_us", "failed"
        return replace(self, **{name: getattr(self, name)[at] for name in names})

    def row_of(self, problem_at: np.ndarray | int, instance_at: np.ndarray | int) -> np.ndarray:
        """-1 for a pair that has no row, and for the column -1."""
        keys = np.multiply(problem_at, len(self.instances) + 1, dtype=np.int64) + instance_at
        rows = np.searchsorted(self._keys[:-1], keys)
        return np.where(self._keys[rows] == keys, rows, -1)

    @cached_property
    def _keys(self) -> np.ndarray:
        """With one at the end that matches no pair."""
        return np.append(self.problem_at * (len(self.instances) + 1) + self.instance_at, -2)

    def timed_row_of(
        self, problem_at: np.ndarray | int, instance_at: np.ndarray | int
    ) -> np.ndarray:
        """-1 for a pair with no time. A twin with no row has torch's: it is the same kernel."""
        rows, twins = self.row_of(problem_at, instance_at), self._twins[problem_at]
        is_twin = (rows < 0) & (twins >= 0) & (twins == instance_at)
        if is_twin.any() and self.vendor is not None:
            rows = np.where(is_twin, self.row_of(problem_at, self.vendor), rows)
        return np.where(self._is_timed_row[rows], rows, -1)

    @cached_property
    def _is_timed_row(self) -> np.ndarray:
        return np.append(self.timed, False)

    @cached_property
    def _twins(self) -> np.ndarray:
        """For each problem, the column of the instance that is its baseline, or -1."""
        column_of: dict[object, int] = {each: at for at, each in enumerate(self.instances)}
        return np.array([column_of.get(baseline, -1) for baseline in self.baselines], np.intp)

    def marking(self, rows: np.ndarray) -> np.ndarray:
        """A matrix by problem and column, which is true for the rows that are marked."""
        marked = np.zeros((len(self.problems), len(self.instances)), bool)
        marked[self.problem_at[rows], self.instance_at[rows]] = True
        return marked

    def least(self, values: np.ndarray) -> np.ndarray:
        """For each problem, the column of the row with its least value. -1 if none is finite."""
        rows = np.flatnonzero(values == self._minima(values)[self.problem_at])
        rows = rows[values[rows] < np.inf]
        problem_at, first = np.unique(self.problem_at[rows], return_index=True)
        columns = np.full(len(self.problems), -1)
        columns[problem_at] = self.instance_at[rows[first]]
        return columns

    def _minima(self, values: np.ndarray) -> np.ndarray:
        minima = np.full(len(self.problems), np.inf)
        np.minimum.at(minima, self.problem_at, values.astype(float))
        return minima

    @cached_property
    def timed(self) -> np.ndarray:
        return np.isfinite(self.time_us)

    @property
    def timed_by_problem(self) -> np.ndarray:
        return np.bincount(self.problem_at[self.timed], minlength=len(self.problems))

    @property
    def timed_by_instance(self) -> np.ndarray:
        return np.bincount(self.instance_at[self.timed], minlength=len(self.instances))

    @property
    def failures(self) -> np.ndarray:
        """A matrix by problem and column, of the pairs that failed or count as failed."""
        return self.marking(self.failed) | self.ruled_out

    @property
    def has_one_instance(self) -> np.ndarray:
        """The problems that list one instance, and so do not show how much slower others are."""
        return self.timed_by_problem + np.count_nonzero(self.failures, axis=1) == 1

    @property
    def comparable_with_vendor(self) -> np.ndarray:
        found = [operation_of(each).is_comparable_with_vendor(each) for each in self.problems]
        return np.array(found, bool)

    @property
    def winners(self) -> dict[Problem, int]:
        """The column of each problem's fastest instance. Each must have one."""
        return dict(zip(self.problems, self.least(self.time_us).tolist(), strict=True))

    @property
    def fastest_instances(self) -> dict[Problem, Instance]:
        return {problem: self.instances[column] for problem, column in self.winners.items()}

    @cached_property
    def best_us(self) -> np.ndarray:
        """For each problem."""
        return self._minima(self.time_us)

    @cached_property
    def efficiency(self) -> np.ndarray:
        """For each row, its problem's best time over its own, or 0 if it has none."""
        return np.where(self.timed, self.best_us[self.problem_at], 0) / self.time_us

    @property
    def weights(self) -> np.ndarray:
        """Of mean 1. Only half follows the counts, so that no frequent shape dominates."""
        return (1 + self.counts / self.counts.mean()) / 2

    @cached_property
    def vendor(self) -> int | None:
        """The column of torch's own call, or else of the vendor instance that was timed most."""
        if VENDOR in self.instances:
            return self.instances.index(VENDOR)
        times = self.timed_by_instance * is_vendor(self.instances)
        return int(times.argmax()) if times.any() else None


class CardTimings(NamedTuple):
    timings: Timings
    gpu: Gpu


def is_vendor(instances: Sequence[Instance]) -> np.ndarray:
    return np.array([instance.family == VENDOR_FAMILY for instance in instances])


def columns_in(instances: Sequence[Instance], wanted: Sequence[Instance]) -> np.ndarray:
    """For each that is wanted, the position in `instances` of its name, or -1."""
    column_of = {instance.name: column for column, instance in enumerate(instances)}
    return np.array([column_of.get(instance.name, -1) for instance in wanted], np.intp)


def _ever_wrong(instances: Sequence[Instance], wrong_columns: np.ndarray) -> np.ndarray:
    wrong = [column for column in np.unique(wrong_columns) if instances[column] != VENDOR]
    if wrong:
        names = ", ".join(instances[column].name for column in wrong[:_MOST_NAMED])
        more = f" and {len(wrong) - _MOST_NAMED} more" if len(wrong) > _MOST_NAMED else ""
        warnings.warn(f"left out for giving a wrong result: {names}{more}", stacklevel=3)
    return np.isin(range(len(instances)), wrong)


def legal_pairs(problems: Sequence[Problem], instances: Sequence[Instance]) -> np.ndarray:
    """`Legality.admits` for every pair at once. It is worked out with a bit for each problem."""
    numbers = [problem.numbers for problem in problems]
    kinds, kind_of = kinds_of(problems)

    @cache
    def values(quantity: str) -> np.ndarray:
        if modulus := modulus_of(quantity):
            return values(quantity.rpartition("%")[0]) % modulus
        if factors_of(quantity) == ((quantity,), ()):
            return np.array([own[quantity] for own in numbers])
        return np.array([value_of(quantity, own) for own in numbers])

    @cache
    def within(bound: tuple[str, int, int]) -> np.ndarray:
        quantity, least, most = bound
        return np.packbits((least <= values(quantity)) & (values(quantity) <= most))

    @cache
    def among(allowed: tuple[tuple[str, str], ...] | None) -> np.ndarray:
        is_allowed = [allowed is None or kind in allowed for kind in kinds]
        return np.packbits(np.array(is_allowed, bool)[kind_of])

    packed = np.empty((len(among(None)), len(instances)), np.uint8)
    for column, legality in enumerate(instance.legality for instance in instances):
        packed[:, column] = reduce(
            np.bitwise_and, map(within, legality.bounds), among(legality.kinds)
        )
    bits = np.arange(7, -1, -1, dtype=np.uint8)[:, None]  # `unpackbits` is slow along this axis
    legal = packed[:, None] >> bits
    legal &= 1
    return legal.view(bool).reshape(8 * len(packed), len(instances))[: len(problems)]
