"""A dataset in memory."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.operation import key_names
from gemmpick.core.problem import Problem
from gemmpick.dataset.kinds import legal_where_timed
from gemmpick.dataset.records import Measurement, Outcome, Setup, Sweep
from gemmpick.kernels import operation_of

EXTERNAL = "external"  # the timing method and the family of what others measured
TIME_COLUMNS = ("time_us", "score_us")
TEXT_COLUMNS = ("instance", "outcome", "digest", "detail")
ROW_COLUMNS = ("problem", *Measurement._fields)


class Conditions(NamedTuple):
    """How the measuring of one problem went."""

    seconds: float = 0.0
    sm_mhz: int = 0
    throttled: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Measurements, with what made them.

    Problems and instances are sorted, and each has a row. `rows` is sorted by problem, then
    instance, with one row for a pair. Its `problem` is a position in `problems`, and its text
    columns are categorical: the codes of `instance` are positions in `instances`. A time that was
    not taken is NaN, as are those of every row that is not ok.
    """

    gpu: Gpu | None  # None: timings from elsewhere
    versions: dict[str, str]
    method: str
    instances: dict[str, Instance]
    problems: list[Problem]
    counts: np.ndarray  # for each problem, its repeats in the workload
    rows: pd.DataFrame
    conditions: list[Conditions]
    code: dict[str, str] = field(default_factory=dict)  # each family's newest digest

    @classmethod
    def from_sweeps(
        cls, setup: Setup, instances: Iterable[Instance], sweeps: Iterable[Sweep]
    ) -> Dataset:
        """A later measurement of a problem and an instance replaces an earlier one."""
        known = {instance.name: instance for instance in instances}
        columns: dict[str, list[Any]] = {name: [] for name in ROW_COLUMNS}
        texts: dict[str, str] = {}  # one object for equal strings, of which there are millions
        problems, counts, conditions = [], [], []
        for position, sweep in enumerate(sweep for sweep in sweeps if sweep.measurements):
            problems.append(sweep.problem)
            counts.append(sweep.count)
            conditions.append(Conditions(sweep.seconds, sweep.sm_mhz, sweep.throttled))
            columns["problem"] += [position] * len(sweep.measurements)
            by_field = zip(*sweep.measurements, strict=True)
            for name, values in zip(Measurement._fields, by_field, strict=True):
                if name in TEXT_COLUMNS:
                    columns[name] += [texts.setdefault(text, text) for text in map(str, values)]
                else:
                    columns[name] += values
        newest = dict(zip(columns["instance"], columns["digest"], strict=True))
        code = {known[name].family: digest for name, digest in newest.items()}
        rows = pd.DataFrame({name: _column(name, columns.pop(name)) for name in ROW_COLUMNS})
        return cls(*setup, known, problems, np.array(counts), rows, conditions, code).tidied()

    def __repr__(self) -> str:
        return f"Dataset({len(self.problems)} problems, {len(self.instances)} instances)"

    def family_digests(self) -> dict[str, str]:
        """The digest of each family's code."""
        return dict(self.code)

    def digest(self) -> str:
        """A hash of what a trainer can see, whatever the order of rows or the file's bytes."""
        instances = [
            instance._replace(settings=tuple(sorted(instance.settings))).to_json()
            for instance in self.instances.values()
        ]
        described: list[object] = [self.gpu, self.method, self.code, instances, self.problems]
        if any(baselines := self.vendor_details()):
            described.append(baselines)
        hashed = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
        rows = self.rows
        outcomes = rows["outcome"].cat.set_categories([outcome.value for outcome in Outcome])
        for integers in (
            self.counts,
            rows["problem"],
            rows["instance"].cat.codes,
            outcomes.cat.codes,
        ):
            hashed.update(np.asarray(integers, "<i8").tobytes())
        for name in TIME_COLUMNS:
            hashed.update(np.asarray(rows[name].fillna(-1), "<f4").tobytes())
        return hashed.hexdigest()

    def vendor_details(self) -> list[str]:
        """For each problem, what torch's row says of the kernel that it ran. Empty if nothing."""
        rows = self.rows
        own = rows[(rows["instance"] == VENDOR.name) & (rows["outcome"] == Outcome.OK)]
        details = dict(zip(own["problem"], own["detail"], strict=True))
        return [details.get(position, "") for position in range(len(self.problems))]

    def sweeps(self) -> Iterator[Sweep]:
        """One sweep for each problem, for replay."""
        edges = np.searchsorted(self.rows["problem"], range(len(self.problems) + 1))
        columns = [_plain(self.rows[name]) for name in Measurement._fields]
        for position, (start, stop) in enumerate(pairwise(edges)):
            measurements = tuple(map(Measurement, *(column[start:stop] for column in columns)))
            count = int(self.counts[position])
            yield Sweep(self.problems[position], measurements, count, *self.conditions[position])

    def where(self, keep: np.ndarray) -> Dataset:
        """The dataset of the rows that the boolean `keep` marks."""
        return replace(self, rows=self.rows[keep]).tidied()

    def is_fresh(self) -> np.ndarray:
        """For each row, whether its family's newest code made it."""
        names, digests = self.rows["instance"].cat, self.rows["digest"].cat
        newest = [self.code.get(self.instances[name].family, "") for name in names.categories]
        return digests.categories.get_indexer(newest)[names.codes] == digests.codes.to_numpy()

    def tidied(self) -> Dataset:
        """With the order and the single rows that the class promises. A pair's last row wins."""
        rows = self.rows
        sources = rows["problem"].to_numpy(np.int64)
        used = np.flatnonzero(np.bincount(sources))
        key_names(self.problems)  # refuses a mixture of operations
        problems = sorted({self.problems[source] for source in used}, key=_sort_key)
        position = {problem: index for index, problem in enumerate(problems)}
        moved = np.array([position.get(problem, -1) for problem in self.problems], np.int32)
        names = _compacted(rows["instance"]).cat
        pairs = moved[sources].astype(np.int64) * len(names.categories) + names.codes.to_numpy()
        _, from_end = np.unique(pairs[::-1], return_index=True)
        last = len(pairs) - 1 - from_end

        kept = pd.DataFrame({"problem": moved[sources[last]]})
        ok = np.asarray(rows["outcome"] == Outcome.OK)[last]
        for name in Measurement._fields:
            column = rows[name].iloc[last].reset_index(drop=True)
            # Times are rounded as on disk, so that saving changes nothing.
            is_time = name in TIME_COLUMNS
            kept[name] = (
                column.astype("f4").astype("f8").where(ok) if is_time else _compacted(column)
            )

        # A problem that was listed twice keeps its larger count, and the seconds of its kept rows.
        counts = np.ones(len(problems), np.int64)
        np.maximum.at(counts, moved[used], np.asarray(self.counts, np.int64)[used])
        conditions = [Conditions()] * len(problems)
        given = np.bincount(sources)
        for source, kept_rows in enumerate(np.bincount(sources[last]).tolist()):
            if kept_rows:
                old, new = conditions[moved[source]], self.conditions[source]
                seconds = old.seconds + new.seconds * (kept_rows / int(given[source]))
                throttled = old.throttled or new.throttled
                conditions[moved[source]] = Conditions(seconds, new.sm_mhz, throttled)

        present = [self.instances[name] for name in names.categories]
        if self.method == EXTERNAL:  # of someone else's kernel we know only where it ran
            timed = kept["problem"].to_numpy()[ok], kept["instance"].cat.codes.to_numpy()[ok]
            present = legal_where_timed(present, problems, *timed)
        instances = {instance.name: instance for instance in present}
        families = sorted({instance.family for instance in present})
        code = {family: self.code.get(family, "") for family in families}
        setup = self.gpu, self.versions, self.method
        return Dataset(*setup, instances, problems, counts, kept, conditions, code)


def _column(name: str, values: list[Any]) -> Any:
    if name in TEXT_COLUMNS:
        return pd.Categorical(np.array(values, object))
    return np.array(values, float if name in TIME_COLUMNS else np.int32)


def _compacted(column: pd.Series) -> pd.Series:
    """As a categorical whose categories are all used, and sorted."""
    column = column.astype("category")
    used = np.flatnonzero(np.bincount(column.cat.codes))
    return column.cat.set_categories(pd.Index(sorted(column.cat.categories[used]), dtype=str))


def _plain(column: pd.Series) -> np.ndarray:
    """The values as a `Measurement` holds them."""
    if column.name in TIME_COLUMNS:
        return column.to_numpy(object, na_value=None)
    kind = Outcome if column.name == "outcome" else str
    return np.array([kind(text) for text in column.cat.categories], object)[column.cat.codes]


def _sort_key(problem: Problem) -> tuple[object, ...]:
    return operation_of(problem).sort_key(problem)
