import fcntl
import os
from importlib.util import find_spec

import pytest

from gemmpick.experiments.registry import Registry, open_store
from gemmpick.experiments.tracking import Tracker
from gemmpick.problem import InputError
from gemmpick.selector.cards import H100
from gemmpick.selector.installed import VENDOR_ONLY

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
