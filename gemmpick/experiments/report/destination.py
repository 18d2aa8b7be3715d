"""Refusing a report that could not be written, before the work that it would show."""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile

from gemmpick.problem import InputError


def check(path: Path, inputs: Iterable[Path | None]) -> None:
    if missing := [module for module in ("matplotlib", "jinja2") if find_spec(module) is None]:
        raise InputError(f"--report needs more: run pip install {' '.join(missing)}")
    if path.is_dir():
        raise InputError(f"--report {path} is a folder: name the HTML file")
    if path.exists() and any(each and each.exists() and path.samefile(each) for each in inputs):
        raise InputError(f"--report {path} is one of the inputs: choose another name")
    try:
        TemporaryFile(dir=next(up for up in path.absolute().parents if up.exists())).close()
    except OSError as error:
        raise InputError(f"--report {path} cannot be written: {error.strerror}") from None
