"""Writing a file so that a reader finds the old one or the new one, never a part."""

import errno
import fcntl
import glob
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

from gemmpick.core.errors import InputError

_WRITE_FAILURES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


def check_destination(option: str, path: Path, inputs: Iterable[Path | None]) -> None:
    """Refuse a file that could not or should not be written, before the work that fills it."""
    if path.is_dir():
        raise InputError(f"{option} {path} is a folder: name a file")
    if path.exists() and any(each and each.exists() and path.samefile(each) for each in inputs):
        raise InputError(f"{option} {path} is one of the inputs: choose another name")
    if _is_stream(path):
        return
    try:
        TemporaryFile(dir=next(up for up in _target(path).parents if up.exists())).close()
    except OSError as error:
        raise InputError(f"{option} {path} cannot be written: {error.strerror}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which takes the place and mode of `path` if the block succeeds.

    A symbolic link stays, and its target is replaced. A pipe or a device is written directly.
    """
    target = _target(path)
    draft = target.with_name(f".{target.name}.{int.from_bytes(os.urandom(4))}.tmp")
    try:
        if _is_stream(path):
            yield path
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_drafts(target)
        draft.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        with draft.open("ab") as held:
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(held, fcntl.LOCK_EX)
            yield draft
            os.fsync(held.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        is_unnamed = error.filename is None and error.errno in _WRITE_FAILURES
        if is_unnamed or str(error.filename) == str(draft):
            raise OSError(error.errno, os.strerror(error.errno or 0), str(path)) from error
        raise
    finally:
        with suppress(OSError):
            draft.unlink()


def _target(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _is_stream(path: Path) -> bool:
    return path.is_fifo() or path.is_char_device()


def _remove_abandoned_drafts(target: Path) -> None:
    """A writer locks its draft, so one that can be locked was left by a killed process."""
    for draft in target.parent.glob(f".{glob.escape(target.name)}.*.tmp"):
        if draft.stem.rpartition(".")[2].isdecimal() and draft.is_file():
            with suppress(OSError), draft.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                draft.unlink()
