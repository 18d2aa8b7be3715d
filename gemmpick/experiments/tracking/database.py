"""Making MLflow's SQLite store so that an interrupted first run leaves none that is half made."""

import fcntl
import glob
import os
import re
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

_BOOKKEEPING = "alembic_version"


@contextmanager
def prepared(uri: str) -> Iterator[None]:
    """Within this, MLflow may open the store. One that cannot be reached is refused at once."""
    from mlflow.store.db.db_types import DATABASE_ENGINES
    from sqlalchemy import NullPool, create_engine

    with ExitStack() as stack:
        if re.split("[+:]", uri)[0] in DATABASE_ENGINES:
            engine = create_engine(uri, poolclass=NullPool)
            name = engine.url.database
            if engine.name == "sqlite" and name and not name.startswith((":memory:", "file:")):
                path = Path(name).resolve()
                path.parent.mkdir(parents=True, exist_ok=True)
                # MLflow makes its tables with no lock, so of two first runs one would fail.
                stack.callback(os.close, descriptor := os.open(path.parent, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                _remove_drafts(path)
                if _is_unmade(path):
                    _make(path)
            engine.connect().close()  # MLflow would spend 100 seconds retrying this
        yield


def _is_unmade(path: Path) -> bool:
    """Absent, or left with MLflow's tables and not one row in them. Those cannot be finished."""
    if not path.exists():
        return True
    with closing(sqlite3.connect(path)) as database:
        listed = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        tables = {name for (name,) in listed} - {_BOOKKEEPING}
        if tables and "experiments" not in tables:
            return False
        quoted = ('"{}"'.format(name.replace('"', '""')) for name in tables)
        return not any(database.execute(f"SELECT 1 FROM {t} LIMIT 1").fetchone() for t in quoted)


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
