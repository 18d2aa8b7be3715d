"""The items of a long JSON list, one at a time.

Python's own decoder reads each, because torch writes NaN and integers past 64 bits, which the
streaming libraries refuse.
"""

import io
import json
import re
from collections.abc import Iterator
from typing import Any

from gemmpick.core.errors import InputError

MAX_VALUE_CHARS = 16 * 2**20
_CHUNK_CHARS = 2**16
_SPACE = re.compile(r"\s*")
_C_NOT_FINITE = re.compile(r"(?<=: )-?(?:inf|nan)\b")  # as the profiler's C++ prints a rate
_DECODER = json.JSONDecoder(strict=False)


def list_items(stream: io.BufferedReader, member: str) -> Iterator[Any]:
    """The list is the whole file, or the `member` of the object that is."""
    text = _JsonText(stream)
    if text.take("{"):
        for name in text.values_until("}"):
            text.expect(":")
            if name == member and text.take("["):
                yield from text.values_until("]")
            else:
                text.value()
    else:
        text.expect("[")
        yield from text.values_until("]")
    if text.next_character():
        raise _invalid("more text follows its end")


class _JsonText:
    def __init__(self, stream: io.BufferedReader) -> None:
        self._file = io.TextIOWrapper(stream, encoding="utf-8", errors="replace")
        self._text, self._at = "", 0

    def next_character(self) -> str:
        """The first that is not white space; empty at the end of the file."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def take(self, mark: str) -> bool:
        is_next = self.next_character() == mark
        self._at += is_next
        return is_next

    def expect(self, mark: str) -> None:
        if not self.take(mark):
            raise _invalid(f"{mark!r} is missing")

    def values_until(self, closing: str) -> Iterator[Any]:
        while not self.take(closing):
            yield self.value()
            if self.next_character() != closing:
                self.expect(",")

    def value(self) -> Any:
        self.next_character()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except RecursionError:
                raise InputError("the JSON is nested past Python's recursion limit") from None
            except ValueError as error:
                if not self._read_more():
                    raise _invalid(str(error).partition(":")[0]) from None
                continue
            # The text so far may end inside a number, as in "1.5e+".
            if end + 2 < len(self._text) or not self._read_more():
                self._at = end
                return value

    def _read_more(self) -> bool:
        """Doubles the text in hand, so that a long value is decoded only a few times."""
        rest = self._text[self._at :]
        if len(rest) >= MAX_VALUE_CHARS:
            raise _invalid(f"or else one value is over the limit of {MAX_VALUE_CHARS >> 20} MiB")
        if more := self._file.read(max(_CHUNK_CHARS, len(rest))):
            self._text, self._at = _C_NOT_FINITE.sub("NaN", rest + more), 0
        return bool(more)


def _invalid(cause: str) -> InputError:
    return InputError(f"the file is cut off or is not valid JSON ({cause})")
