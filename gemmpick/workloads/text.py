"""A user's file as numbered lines, gzipped or not, within limits."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from gemmpick.problem import InputError

MAX_FILE_BYTES = 2 * 2**30  # after decompression
MAX_LINE_CHARS = 16 * 2**20  # a script that has lost its newlines is one line

Line = tuple[int, str]  # the number, from 1, and the text with its newline

_GZIP_MAGIC = b"\x1f\x8b"


@contextmanager
def open_lines(path: Path) -> Iterator[Iterator[Line]]:
    """Yield the file's lines. An `InputError` raised inside the block gains the file's name."""
    try:
        with path.open("rb") as file:
            _check_size(path.stat().st_size)
            stream = _decompressed(file) if file.peek(2).startswith(_GZIP_MAGIC) else file
            with io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace") as text:
                yield _numbered(text)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: the gzip data is damaged or cut off ({error})") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def quoted(text: str) -> str:
    """A user's text, made short and harmless for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def _decompressed(file: io.BufferedReader) -> gzip.GzipFile:
    stream = gzip.GzipFile(fileobj=file)
    if file.seekable():  # inflating is far quicker than parsing, so a refusal comes early
        _check_size(stream.seek(MAX_FILE_BYTES + 1))
        stream.rewind()
    return stream


def _numbered(text: io.TextIOWrapper) -> Iterator[Line]:
    total = 0
    for number, line in enumerate(iter(partial(text.readline, MAX_LINE_CHARS + 1), ""), 1):
        if "\0" in line:
            raise InputError(
                f"line {number} is not UTF-8 text. Save a workbook or a UTF-16 file as CSV UTF-8"
            )
        if len(line) > MAX_LINE_CHARS:
            raise InputError(f"line {number} is over the limit of {MAX_LINE_CHARS:,} characters")
        total += len(line)
        _check_size(total)  # a pipe has no size to ask for
        yield number, line


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"the text is over the limit of {MAX_FILE_BYTES / 2**30:g} GiB: split it")
