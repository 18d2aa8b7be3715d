"""Adding to a dataset so that a stop at any moment loses nothing that was saved."""

from __future__ import annotations

import fcntl
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from io import FileIO
from pathlib import Path

import numpy as np

from gemmpick.core.errors import InputError
from gemmpick.core.instance import Instance
from gemmpick.core.problem import Problem
from gemmpick.dataset import journal, parquet
from gemmpick.dataset.content import Dataset
from gemmpick.dataset.header import Header
from gemmpick.dataset.loading import load_whole, stored_at
from gemmpick.dataset.merging import check_comparable, updated
from gemmpick.dataset.records import Setup, Sweep


class Recorder:
    """Locks a dataset and appends sweeps to it, as a context manager.

    `digests` gives the digest of each family's code. Rows that other code made do not count as
    measured, and stay in the file until they are replaced.
    """

    def __init__(
        self, path: Path, setup: Setup, instances: Iterable[Instance], digests: Mapping[str, str]
    ) -> None:
        self._path = path
        self._setup = setup
        self._instances = {instance.name: instance for instance in instances}
        self._digests = dict(digests)
        self._measured: dict[Problem, list[str]] = {}

    def __enter__(self) -> Recorder:
        with ExitStack() as stack:
            self._journal = stack.enter_context(_locked_journal(self._path))
            if stored := stored_at(self._path):
                check_comparable(stored, self._setup, (str(self._path), "this run"))
                self._resume(stored)
            self._journal.truncate(0)
            self._append(Header(*self._setup, self._instances, self._digests).encoded() + b"\n")
            self._lock = stack.pop_all()
        return self

    def measured(self, problem: Problem) -> set[str]:
        """The instances that have a row for this problem, made with the present code."""
        return set(self._measured.get(problem, ()))

    def add(self, sweep: Sweep) -> None:
        """Save a sweep. It is on disk when this returns."""
        measurements = tuple(
            one._replace(digest=one.digest or self._digests[self._instances[one.instance].family])
            for one in sweep.measurements
        )
        self._append(journal.line_of(sweep._replace(measurements=measurements)))
        self._measured.setdefault(sweep.problem, []).extend(one.instance for one in measurements)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with self._lock:
            try:
                if stored := stored_at(self._path):
                    parquet.save(stored, self._path)
                self._journal.truncate(0)
            except OSError as failure:
                explained = self._explained(failure)
                if error is None:
                    raise explained from failure
                if not isinstance(error, OSError):
                    warnings.warn(f"{self._path}: {explained.strerror}", stacklevel=2)

    def _resume(self, stored: Dataset) -> None:
        present = replace(stored, code=stored.code | self._digests)
        fresh = present.rows[present.is_fresh()]
        names = np.array(list(stored.instances), object)
        for position, codes in fresh["instance"].cat.codes.groupby(fresh["problem"]):
            self._measured[stored.problems[position]] = names[codes.to_numpy()].tolist()
        # If a family's code has been reverted, the rows that it made count as the newest again.
        families = {stored.instances[name].family for name in fresh["instance"].unique()}
        code = stored.code | {family: present.code[family] for family in families}
        if code != stored.code or os.fstat(self._journal.fileno()).st_size:
            instances = stored.instances | {
                name: instance
                for name, instance in self._instances.items()
                if name in stored.instances and instance.family in families
            }
            try:
                parquet.save(replace(stored, code=code, instances=instances), self._path)
            except OSError as failure:
                raise self._explained(failure) from failure

    def _append(self, line: bytes) -> None:
        end = self._journal.seek(0, os.SEEK_END)
        try:
            while line:
                line = line[self._journal.write(line) :]
            os.fsync(self._journal.fileno())
        except OSError as failure:
            self._journal.truncate(end)
            raise self._explained(failure) from failure

    def _explained(self, failure: OSError) -> OSError:
        message = (
            f"{failure.strerror or failure}. What was saved so far is kept: "
            "fix the cause and run the same command again"
        )
        return OSError(failure.errno, message, str(self._path))


def merge_files(paths: Sequence[Path], out: Path) -> Dataset:
    """Merge into `out`, which may exist if that loses none of its measurements."""
    with _locked_journal(out) as pending:
        merged = load_whole(paths)
        if old := stored_at(out):
            check_comparable(old, merged, (f"{out}, which exists,", "the datasets to merge"))
            if len(updated(old, merged).rows) > len(merged.rows):
                raise InputError(
                    f"{out} has measurements that would be lost: "
                    "name it among the datasets to merge, or choose another name"
                )
        parquet.save(merged, out)
        pending.truncate(0)
    return merged


@contextmanager
def _locked_journal(path: Path) -> Iterator[FileIO]:
    """Open the journal as the one writer of `path`, and remove it afterwards if it is empty.

    The kernel drops the lock with the process, so a killed collector leaves none behind.
    """
    location = journal.beside(path)
    location.parent.mkdir(parents=True, exist_ok=True)
    with location.open("ab", buffering=0) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have removed the file between our opening and our locking.
            is_ours = os.path.samestat(os.fstat(file.fileno()), location.stat())
        except (BlockingIOError, FileNotFoundError):
            is_ours = False
        if not is_ours:
            raise InputError(
                f"another gemmpick is writing {path}: wait for it, or collect into another "
                "dataset and merge the two"
            )
        try:
            yield file
        finally:
            if os.fstat(file.fileno()).st_size == 0:
                location.unlink(missing_ok=True)
