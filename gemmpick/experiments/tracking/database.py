"""Opening MLflow's database, and making a SQLite one so that it is never left half made."""

import fcntl
import glob
import os
import re
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path


def prepare(uri: str) -> None:
    """Make a SQLite store that is new, and refuse a database that cannot be reached."""
    from mlflow.store.db.db_types import DATABASE_ENGINES
    from sqlalchemy import NullPool, create_engine

    if path := _sqlite_file(uri):
        _remove_drafts(path)
        if _is_empty(path):
            _make(path)
    if re.split("[+:]", uri)[0] in DATABASE_ENGINES:
        # MLflow would spend 100 seconds retrying this.
        create_engine(uri, poolclass=NullPool).connect().close()


@contextmanager
def locked(uri: str) -> Iterator[None]:
    """Other processes wait for a SQLite store. MLflow has no lock for a change of several steps."""
    if not (path := _sqlite_file(uri)):
        yield
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def is_missing(uri: str) -> bool:
    """Whether it names a SQLite store that has not been made."""
    path = _sqlite_file(uri)
    return path is not None and not path.exists()


def _sqlite_file(uri: str) -> Path | None:
    from sqlalchemy import make_url

    name = make_url(uri).database if re.match("sqlite[+:]", uri) else None
    return Path(name).resolve() if name and not name.startswith((":memory:", "file:")) else None


def _is_empty(path: Path) -> bool:
    if not path.exists():
        return True
    with closing(sqlite3.connect(path)) as database:
        return not database.execute("SELECT 1 FROM sqlite_master").fetchone()


def _make(path: Path) -> None:
    """MLflow's migrations are not one transaction, so they run on a draft."""
    from mlflow import MlflowClient
    from sqlalchemy import URL

    # A new name each time, since MLflow remembers the stores that a process has opened.
    draft = path.with_name(f".{path.name}.draft-{uuid.uuid4().hex}")
    try:
        MlflowClient(str(URL.create("sqlite", database=str(draft)))).search_experiments()
        with closing(sqlite3.connect(draft)) as made, closing(sqlite3.connect(path)) as store:
            made.backup(store)  # one transaction, which keeps a file's mode and its links
    finally:
        _remove_drafts(path)


def _remove_drafts(path: Path) -> None:
    for draft in path.parent.glob(f".{glob.escape(path.name)}.draft-*"):
        draft.unlink()
