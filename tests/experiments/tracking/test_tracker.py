import fcntl
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from importlib.util import find_spec

import pytest

from gemmpick.core.errors import InputError
from gemmpick.experiments.tracking.registry import Registry, open_store
from gemmpick.experiments.tracking.tracker import Tracker
from gemmpick.selector.cards import H100
from gemmpick.selector.installed import VENDOR_ONLY
from tests.conftest import PYTHONPATH

pytestmark = pytest.mark.skipif(not find_spec("mlflow"), reason="needs the train extra")


def test_figures_that_cannot_be_logged_are_an_error_under_asynchronous_logging(
    tmp_path, monkeypatch
):
    def refuse(*_, **__):
        raise OSError("the store is full")

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("MLFLOW_ENABLE_ASYNC_LOGGING", "true")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    store = open_store(None)
    monkeypatch.setattr("mlflow.store.tracking.sqlalchemy_store.SqlAlchemyStore.log_batch", refuse)
    with pytest.raises(InputError, match="the store is full"):
        Registry(store, H100).register(VENDOR_ONLY._replace(about={"dataset": ""}), {"problems": 1})
    assert not store.client.search_registered_models()


def test_the_store_stays_in_a_data_folder_whose_name_looks_escaped(tmp_path, monkeypatch):
    home = tmp_path / "my%20data"
    monkeypatch.setenv("XDG_DATA_HOME", str(home))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    open_store(None).log_selector(VENDOR_ONLY._replace(about={"dataset": ""}), {"problems": 1})
    assert list(tmp_path.iterdir()) == [home]
    assert (home / "gemmpick/mlflow.db").is_file() and list(home.rglob("selector.json"))


def test_a_second_run_waits_while_the_first_makes_the_stores_tables(tmp_path, monkeypatch):
    def is_locked():
        folder = os.open(tmp_path, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(folder)
        return False

    def report_the_lock(engine):
        raise OSError(f"locked: {is_locked()}")

    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setattr("mlflow.store.db.utils._initialize_tables", report_the_lock)
    with pytest.raises(InputError, match="locked: True"):
        Tracker(f"sqlite:///{tmp_path}/new.db")
    assert not is_locked()


KILLED_IN = """
import os, sys
from gemmpick.experiments.tracking.tracker import Tracker
from gemmpick.selector.installed import VENDOR_ONLY
from unittest.mock import patch

with patch(sys.argv[1], lambda *_, **__: os.kill(os.getpid(), 9)):
    Tracker().log_selector(VENDOR_ONLY, {})
"""


def test_a_killed_first_run_leaves_nothing_for_good(tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setenv("PYTHONPATH", PYTHONPATH)
    for moment in ("alembic.op.batch_alter_table", "mlflow.MlflowClient.log_text"):
        killed = subprocess.run([sys.executable, "-c", KILLED_IN, moment], cwd=tmp_path)
        assert killed.returncode == -9
    store = Tracker(None, tmp_path)
    assert [run.info.status for run in store.client.search_runs(["1"])] == ["KILLED"]
    assert [path.name for path in tmp_path.iterdir()] == ["mlflow.db"]

    # A run whose process lives is left alone, and Ctrl-C ends it.
    def interrupt(run, *_):
        assert Tracker(None, tmp_path).client.get_run(run).info.status == "RUNNING"
        raise KeyboardInterrupt

    monkeypatch.setattr(store.client, "log_text", interrupt)
    with pytest.raises(KeyboardInterrupt):
        store.log_selector(VENDOR_ONLY, {})
    assert [run.info.status for run in store.client.search_runs(["1"])] == ["KILLED"] * 2


def test_the_users_own_calls_of_mlflow_keep_their_settings(tmp_path, monkeypatch):
    script = """
import logging, os
from gemmpick import experiments
from gemmpick.selector import Selector, installed
import sklearn  # which sets variables of its own
before = dict(os.environ)
experiments.register(Selector(installed.VENDOR_ONLY), tracking_uri="sqlite:///runs.db")
assert os.environ == before, os.environ.items() ^ before.items()
assert logging.getLogger("mlflow").level == logging.INFO
"""
    monkeypatch.setenv("PYTHONPATH", PYTHONPATH)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "300")
    # MLflow sets this if another test's file has imported it, and removes it in the script.
    monkeypatch.delenv("_MLFLOW_TELEMETRY_SESSION_ID", raising=False)
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_database_of_other_data_keeps_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect("mine.db")) as mine:
        mine.executescript("CREATE TABLE experiments (x); INSERT INTO experiments VALUES (7)")
        with pytest.raises(InputError, match="cannot use the MLflow store"):
            Tracker("sqlite:///mine.db")
        assert mine.execute("SELECT x FROM experiments").fetchall() == [(7,)]
