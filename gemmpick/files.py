"""Writing a file so that a reader finds the old one or the new one, never a part."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from gemmpick.problem import InputError


def check_destination(option: str, path: Path, inputs: Iterable[Path | None]) -> None:
    """Refuse a file that could not or should not be written, before the work that fills it."""
    if path.is_dir():
        raise InputError(f"{option} {path} is a folder: name a file")
    if path.exists() and any(each and each.exists() and path.samefile(each) for each in inputs):
        raise InputError(f"{option} {path} is one of the inputs: choose another name")
    try:
        TemporaryFile(dir=next(up for up in path.absolute().parents if up.exists())).close()
    except OSError as error:
        raise InputError(f"{option} {path} cannot be written: {error.strerror}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which takes `path`'s place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
