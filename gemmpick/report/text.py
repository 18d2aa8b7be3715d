"""Writing text from users' files to a terminal or a page. Needs no extra."""

import re
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from gemmpick.core.errors import InputError
from gemmpick.files import check_destination, replacing

# What a terminal would obey or fail on: control codes, overrides of direction, and surrogates.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """With control characters spelled out, as `\\x1b`."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def check_report_path(path: Path, inputs: Iterable[Path | None]) -> None:
    """Refuse a report that could not be written, before the work that it would show."""
    if missing := [module for module in ("matplotlib", "jinja2") if find_spec(module) is None]:
        raise InputError(f"--report needs more: run pip install {' '.join(missing)}")
    check_destination("--report", path, inputs)


def write_html(html: str, path: Path) -> None:
    with replacing(path) as draft:
        draft.write_text(printable(html), encoding="utf-8")
