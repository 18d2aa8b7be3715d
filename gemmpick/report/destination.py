"""Refusing a report that could not be written, before the work that it would show."""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from gemmpick.core.errors import InputError
from gemmpick.files import check_destination


def check(path: Path, inputs: Iterable[Path | None]) -> None:
    if missing := [module for module in ("matplotlib", "jinja2") if find_spec(module) is None]:
        raise InputError(f"--report needs more: run pip install {' '.join(missing)}")
    check_destination("--report", path, inputs)
