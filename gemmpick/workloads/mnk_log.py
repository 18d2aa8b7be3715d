"""Benchmark logs in which `M:512 N:512 K:32` opens a block of timings."""

import re
from collections.abc import Iterator

from gemmpick.workloads.record import FileGemm, Record

_GAP = r"[ \t,;|]{1,20}+"
_VALUE = r"[ \t]{0,9}+:[ \t]{0,9}+\d{1,18}+(?!\w|[.,]\d)"
_EVENT = re.compile(
    rf"(?<![\w-])(?P<sizes>(?:batch{_VALUE}{_GAP})?[MNK]{_VALUE}(?:{_GAP}[MNK]{_VALUE}){{2}}"
    rf"(?:{_GAP}batch{_VALUE})?)"
    r"|\] iter \d++: (?P<ms>\d++(?:\.\d++)?) ms elapsed",
    re.IGNORECASE,
)
_FIELD = re.compile(r"([a-z]+)\s*:\s*(\d+)")


class MnkLogReader:
    """Remembers which block the timings belong to."""

    def __init__(self) -> None:
        self._latest: FileGemm | None = None

    def records(self, line: str) -> Iterator[Record]:
        for event in _EVENT.finditer(line):
            if event["ms"]:
                if self._latest:
                    yield Record(self._latest, 0, float(event["ms"]) * 1e3)
                continue
            sizes = {name: int(size) for name, size in _FIELD.findall(event["sizes"].lower())}
            if sizes.keys() >= set("mnk"):
                self._latest = FileGemm(sizes["m"], sizes["n"], sizes["k"], sizes.get("batch", 1))
                yield Record(self._latest)
