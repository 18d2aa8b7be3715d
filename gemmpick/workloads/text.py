"""A user's file as numbered lines, gzipped or not, within limits."""

import codecs
import gzip
import io
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

from gemmpick.core.errors import InputError

MAX_FILE_BYTES = 2 * 2**30  # after decompression
MAX_LINE_CHARS = 16 * 2**20  # a script that has lost its newlines is one line
HEAD_BYTES = 4 * 2**20  # by which a format is recognised

Line = tuple[int, str]  # the number, from 1, and the text with its newline

_GZIP_MAGIC = b"\x1f\x8b"


@contextmanager
def errors_naming(place: object) -> Iterator[None]:
    """An `InputError` raised inside the block starts with `place`, such as a file's name."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """Yield the file's content, whose `peek` gives `HEAD_BYTES` of it. Errors name the file."""
    with errors_naming(path), path.open("rb") as file:
        try:
            content = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP_MAGIC else file
            stream = io.BufferedReader(cast(Any, content), HEAD_BYTES)
            if stream.peek(HEAD_BYTES).startswith(codecs.BOM_UTF8):
                stream.read(len(codecs.BOM_UTF8))
            yield stream
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"the gzip data is damaged or cut off ({error})") from None


def check_length(stream: io.BufferedReader, limit: int) -> None:
    """Inflating is far quicker than parsing, so a gzipped file too is measured first."""
    status = os.fstat(stream.fileno())
    if not stat.S_ISREG(status.st_mode):
        return
    check_size(status.st_size, limit)
    if isinstance(stream.raw, gzip.GzipFile):
        position = stream.tell()
        check_size(stream.seek(limit + 1), limit)
        stream.seek(position)


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"more than the limit of {limit:,} {what}")


def quoted(text: str) -> str:
    """A user's text, made short and harmless for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def numbered_lines(stream: io.BufferedReader, limit: int | None = None) -> Iterator[Line]:
    limit, total = limit or MAX_FILE_BYTES, 0
    check_length(stream, limit)
    with io.TextIOWrapper(stream, encoding="utf-8", errors="replace") as text:
        for number, line in enumerate(iter(partial(text.readline, MAX_LINE_CHARS + 1), ""), 1):
            if "\0" in line:
                raise InputError(f"line {number} is not UTF-8 text: save the file as CSV UTF-8")
            if len(line) > MAX_LINE_CHARS:
                raise InputError(f"line {number} is over the limit of {MAX_LINE_CHARS >> 20} MiB")
            total += len(line)
            check_size(total, limit)  # a pipe has no size to ask for
            yield number, line


def check_size(size: int, limit: int) -> None:
    if size > limit:
        amount = f"{limit >> 30} GiB" if limit >> 30 else f"{limit >> 20} MiB"
        raise InputError(f"the content is over the limit of {amount}: split it")
