import resource
import subprocess
import sys
from contextlib import contextmanager

import pandas as pd
import pytest

from gemmpick.core.errors import InputError
from gemmpick.dataset import Measurement, Outcome, Recorder, load
from tests.dataset.samples import DIGESTS, INSTANCES, LARGE, SETUP, SMALL, problem, sweep, times

ALL = {"torch", "small", "large"}
CHANGED = DIGESTS | {"tiled": "t2"}
KILLED_RUN = """
import os, pathlib, sys
from gemmpick.dataset import Recorder
from tests.dataset.samples import *
with Recorder(pathlib.Path(sys.argv[1]), SETUP, INSTANCES, DIGESTS) as recorder:
    for m in range(1, 8):
        recorder.add(sweep(m))
    os.kill(os.getpid(), 9)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "d.parquet"


@pytest.fixture
def journal(path):
    return path.with_name("d.parquet.journal")


def recording(path, digests=DIGESTS, setup=SETUP):
    return Recorder(path, setup, INSTANCES, digests)


def record(path, *sweeps, digests=DIGESTS):
    with recording(path, digests) as recorder:
        for one in sweeps:
            recorder.add(one)


@contextmanager
def files_limited_to(size):
    """Writes fail part-way, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_killed_run_with_a_torn_record_resumes(path, journal, pytestconfig):
    killed = subprocess.run([sys.executable, "-c", KILLED_RUN, path], cwd=pytestconfig.rootpath)
    assert killed.returncode == -9
    journal.write_bytes(journal.read_bytes()[:-60])
    assert len(load([path]).problems) == 6
    with recording(path) as recorder:
        left = [m for m in range(1, 21) if recorder.measured(problem(m)) != ALL]
        assert left == list(range(7, 21))
        for m in left:
            recorder.add(sweep(m))
        assert recorder.measured(problem(20)) == ALL
        assert len(load([path]).problems) == 20
    assert len(pd.read_parquet(path)) == 60
    assert list(path.parent.iterdir()) == [path]


def test_a_journal_cut_anywhere_keeps_its_whole_lines(path, journal):
    with recording(path) as recorder:
        recorder.add(sweep(1))
        recorder.add(sweep(2))
        whole = journal.read_bytes()
    for length in [*range(0, len(whole), 97), len(whole) - 1, len(whole)]:
        path.unlink(missing_ok=True)
        journal.write_bytes(whole[:length])
        with recording(path) as recorder:
            done = sum(recorder.measured(problem(m)) == ALL for m in (1, 2))
        assert done == max(0, whole[:length].count(b"\n") - 1)


def test_a_damaged_line_is_named_and_nothing_is_removed(path, journal):
    with recording(path) as recorder:
        recorder.add(sweep(1))
        damaged = journal.read_bytes() + b"\0\0\0\n"
    journal.write_bytes(damaged)
    with pytest.raises(InputError, match="line 3"):
        record(path)
    assert journal.read_bytes() == damaged


def test_an_exception_still_saves(path, journal):
    with pytest.raises(KeyboardInterrupt), recording(path) as recorder:
        recorder.add(sweep(1)._replace(measurements=(Measurement("small", Outcome.OK, 3.0),)))
        raise KeyboardInterrupt
    assert not journal.exists()
    assert load([path]).family_digests() == {"tiled": "t1"}


def test_a_run_that_measures_nothing_leaves_nothing(path):
    record(path)
    assert not list(path.parent.iterdir())


def test_a_second_collector_is_refused(path):
    with recording(path) as first:
        first.add(sweep(1))
        with pytest.raises(InputError, match="another gemmpick is writing"):
            record(path, sweep(2))
        first.add(sweep(3))
    assert set(times(load([path]), "torch")) == {1, 3}


def test_another_setup_is_refused(path, journal):
    record(path, sweep(1))
    upgraded = SETUP._replace(versions=SETUP.versions | {"triton": "3.7"})
    with pytest.raises(InputError, match=r"3.6 in .*d.parquet but 3.7 in this run"):
        recording(path, setup=upgraded).__enter__()
    assert not journal.exists()


@pytest.mark.parametrize("name", ["d.parquet", "d.parquet.journal"])
@pytest.mark.parametrize("write", [pd.DataFrame.to_csv, pd.DataFrame.to_parquet])
def test_other_files_are_never_overwritten(path, name, write):
    other = path.with_name(name)
    write(pd.DataFrame({"m": [1]}), other)
    content = other.read_bytes()
    with pytest.raises(InputError, match="not a gemmpick"):
        record(path, sweep(1))
    assert other.read_bytes() == content
    assert list(path.parent.iterdir()) == [other]


def test_a_full_disk_loses_nothing_saved(path, journal):
    record(path, sweep(1))
    with (
        files_limited_to(2000),
        pytest.raises(OSError, match="saved so far is kept"),
        recording(path) as recorder,
    ):
        for m in range(2, 100):
            recorder.add(sweep(m))
    assert journal.read_bytes().endswith(b"\n")
    record(path)
    assert 2 < m < 99
    assert set(times(load([path]), "torch")) == set(range(1, m))


def test_a_full_disk_at_the_end_is_reported(path):
    with files_limited_to(2000), pytest.raises(OSError, match="saved so far is kept"):
        record(path, sweep(1))
    assert times(load([path]), "torch") == {1: 10}


def test_a_changed_family_alone_is_measured_again(path):
    record(path, sweep(1), sweep(2))
    with recording(path, CHANGED) as recorder:
        assert recorder.measured(problem(1)) == {"torch"}
        recorder.add(sweep(1, 50, CHANGED, [SMALL, LARGE]))
    with pytest.warns(UserWarning, match="left out 2 of 6 .* tiled"):
        assert times(load([path]), "small") == {1: 50}
    record(path, sweep(2, 60, CHANGED, [SMALL, LARGE]), digests=CHANGED)
    assert times(load([path]), "small") == {1: 50, 2: 60}
    assert times(load([path]), "torch") == {1: 10, 2: 10}
    assert len(pd.read_parquet(path)) == 6


def test_a_run_with_mistaken_code_can_be_undone(path):
    record(path, sweep(1), sweep(2))
    record(path, digests=CHANGED)
    assert len(load([path]).rows) == 6
    record(path, sweep(3, 50, CHANGED), digests=CHANGED)
    with recording(path) as recorder:
        assert recorder.measured(problem(1)) == ALL
    with pytest.warns(UserWarning, match="left out 2 of 9"):
        assert times(load([path]), "small") == {1: 11, 2: 11}
