"""The timings that a library ships: in one folder, a small JSON file for each card and kernel."""

import fcntl
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from types import FunctionType

from gemmpick.autotuning.call import Medians
from gemmpick.autotuning.stored_timings import DAMAGE, checked
from gemmpick.core.errors import InputError
from gemmpick.core.key import Key
from gemmpick.files import replacing
from gemmpick.selector.file import MAX_BYTES

FOLDER_NAME = "gemmpick_tuned"
FORMAT, VERSION = "gemmpick-tuned", 1
_CONFIGS_KEPT = 4  # for each key: the winner, and those to fall back on


def folders_near(function: FunctionType) -> list[Path]:
    """Beside the function's file, and in each package that holds that file, nearest first."""
    parents = Path(function.__code__.co_filename).absolute().parents
    names = str(function.__module__).split(".")
    homes = [parents[0], *takewhile(lambda up: up.name in names, parents)]
    # Unlike pathlib's, this test does not raise where a folder may not be searched.
    return list(filter(os.path.isdir, dict.fromkeys(home / FOLDER_NAME for home in homes)))


def read(path: Path) -> dict[Key, Medians]:
    """Empty if there is no such file. Raises InputError on a damaged one."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB")
        content = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    try:
        stored = json.loads(content)
        if (stored["format"], stored["version"]) == (FORMAT, VERSION):
            names = dict(enumerate(map(str, stored["configs"])))
            return {
                Key.checked(key): {names[position]: checked([ms])[0] for position, ms in times}
                for key, times in stored["keys"]
            }
    except DAMAGE:
        raise InputError(f"{path} is damaged: delete it, and export it again") from None
    raise InputError(f"{path} is not version {VERSION} of {FORMAT}: upgrade gemmpick")


def add(path: Path, key: Key, medians: Medians) -> None:
    """Keeps the file's other keys, even while other processes add theirs."""
    fastest = sorted(medians, key=medians.__getitem__)[:_CONFIGS_KEPT]
    kept = {name: float(f"{medians[name]:.4g}") for name in fastest if math.isfinite(medians[name])}
    with _locked(path.parent):
        keys = read(path) | {key: kept}
        names = sorted({name for times in keys.values() for name in times})
        rows = [
            (each.as_dict(), [(names.index(name), ms) for name, ms in keys[each].items()])
            for each in sorted(keys, key=str)
        ]
        content = {"format": FORMAT, "version": VERSION, "configs": names, "keys": rows}
        with replacing(path) as draft:
            draft.write_text(json.dumps(content, separators=(",", ":")) + "\n")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
