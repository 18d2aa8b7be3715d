"""Text from users' files, made safe for a terminal or a page. Needs no extra."""

import re
from pathlib import Path

from gemmpick.files import replacing

# What a terminal would obey or fail on: control codes, overrides of direction, and surrogates.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """With control characters spelled out, as `\\x1b`."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def write_html(html: str, path: Path) -> None:
    with replacing(path) as draft:
        draft.write_text(printable(html), encoding="utf-8")
