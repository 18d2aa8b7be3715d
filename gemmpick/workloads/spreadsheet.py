"""Tables as people and spreadsheets save them: any delimiter, titles above, gaps between."""

from __future__ import annotations

import csv
import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import TextIO

from gemmpick.core.errors import InputError
from gemmpick.workloads.numerals import real_number, whole_number
from gemmpick.workloads.text import Line, quoted

_DELIMITERS = ",;\t| "
_MAX_HEADER_CHARS = 20_000
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "wahr", "vrai", "verdadero"), True)
_TRUTH |= dict.fromkeys(("", "false", "f", "no", "n", "none", "falsch", "faux", "falso"), False)
_DIGIT = re.compile(r"\d")
# A comment or a total, but not a spreadsheet's error value such as #DIV/0!, #N/A or ####.
_NOT_DATA = re.compile(
    r"\s*+(?:#(?!#*+$|N/A|[^!?]{1,9}[!?]$)|//|(?:grand |sub)?(?:total|sum)s?:?\s*+$)", re.IGNORECASE
)
_OPEN_CELL = re.compile(r'(?:^|[,;\t|]) *+"(?:[^"]|"")*+$')
_IGNORED_CHARACTERS = " \t\ufeff#*`'\""
_RUN_NUMBER = re.compile(r"^\[\d+\]:")  # hipblaslt-bench puts it before its first column's name
_AMBIGUOUS = -1  # the position of a name that two columns have


def column_name(header: str) -> str:
    """`" Batch Count "` -> `"batch_count"`."""
    name = _RUN_NUMBER.sub("", header.strip(_IGNORED_CHARACTERS))
    return "_".join(name.lower().replace("-", " ").split())


class TableHeader:
    """Column names, and what has been learnt about the cells beneath them."""

    def __init__(self, cells: Sequence[str], delimiter: str) -> None:
        self.names = [column_name(cell) for cell in cells]
        self.spellings = [cell.strip(_IGNORED_CHARACTERS) for cell in cells]
        self.delimiter = delimiter
        self.decimal_mark = ""
        self.first_row_cells = 0
        self.positions: dict[str, int] = {}
        for position, name in enumerate(self.names):
            self.positions[name] = _AMBIGUOUS if name in self.positions else position

    def __contains__(self, name: str) -> bool:
        return name in self.positions

    def first_of(self, *names: str) -> str:
        """The first of `names` that is a column, else the first of them."""
        return next((name for name in names if name in self.positions), names[0])


class Row:
    """One row's cells by column name. An absent column reads as an empty cell."""

    __slots__ = ("cells", "header", "line")

    def __init__(self, header: TableHeader, cells: list[str], line: int) -> None:
        self.header, self.cells, self.line = header, cells, line

    def text(self, name: str) -> str:
        position = self.header.positions.get(name, len(self.cells))
        if position == _AMBIGUOUS:
            raise InputError(f"two columns are named {quoted(name)}: rename one")
        return self.cells[position].strip() if position < len(self.cells) else ""

    def integer(self, name: str, default: int | None = None, least: int = 1) -> int:
        """With no default, an empty cell is an error."""
        text = self.text(name)
        if not text and default is not None:
            return default
        try:
            plain = text.isdecimal() and len(text) < 20
            value = int(text) if plain else whole_number(text.lstrip("'"), self.header.delimiter)
        except ValueError as error:
            raise self.error(name, str(error)) from None
        if value < least:
            raise self.error(name, f"but must be at least {least}")
        return value

    def number(self, name: str) -> float | None:
        """None for an empty cell. "inf" and "nan" are numbers."""
        if not (text := self.text(name)):
            return None
        try:
            value, mark = real_number(text.lstrip("'"), self.header.delimiter)
        except ValueError as error:
            raise self.error(name, str(error)) from None
        earlier = self.header.decimal_mark = self.header.decimal_mark or mark
        if mark and mark != earlier:
            raise self.error(name, f"but earlier rows have {earlier!r} as the decimal mark")
        return value

    def boolean(self, name: str) -> bool:
        """A word, or a number such as a vector's length. Empty and 0 are false."""
        truth = _TRUTH.get(self.text(name).lower())
        if truth is not None:
            return truth
        if not _DIGIT.search(self.text(name)):
            raise self.error(name, "but must be true or false")
        return self.integer(name, least=0) > 0

    def error(self, name: str, complaint: str) -> InputError:
        text = self.text(name)
        cell = f"{quoted(text)}, {complaint}" if text else "empty"
        return InputError(f"line {self.line}: {name} is {cell}")


class Table:
    """The rows under a header, read as they are asked for."""

    def __init__(
        self,
        header: TableHeader,
        required: Sequence[str],
        lines: Iterator[Line],
        has_page_markup: bool,
        alternatives: Sequence[str],
    ) -> None:
        """A row may have its numbers in the `alternatives`, and none in the `required`."""
        self.header = header  # replaced if another header follows further down
        self._required, self._alternatives = required, alternatives
        self._lines = lines
        self._has_page_markup = has_page_markup
        self._line = 0  # on which the row that is being read starts

    def rows(self, on_other_line: Callable[[int, str], None] = lambda *_: None) -> Iterator[Row]:
        """Empty rows are dropped; comments, footers and totals go to `on_other_line`."""
        for row in self.every_row():
            line, cells = row.line, row.cells
            is_plain = row.text(self._required[0]).isdecimal() and not _NOT_DATA.match(cells[0])
            if is_plain or self._is_data(row, on_other_line):
                width = len(self.header.names)
                if self.header.delimiter == " ":
                    _check_spacing(row)
                if len(cells) > width and "".join(cells[width:]).strip():
                    raise InputError(
                        f"line {line} has {len(cells)} cells under {width} columns: "
                        f"quote any cell that contains {self.header.delimiter!r}"
                    )
                yield row

    def has_row_in(self, text: str) -> bool:
        """Whether a line has a number in each required column."""
        row = Row(self.header, split_cells(self._cleaned(text), self.header.delimiter), 0)
        return all(row.text(name)[:1].isdecimal() for name in self._required)

    def _is_data(self, row: Row, on_other_line: Callable[[int, str], None]) -> bool:
        filled = [cell.strip() for cell in row.cells if cell.strip(" \t\u00a0-:")]
        if not filled:
            return False
        header = TableHeader(row.cells, self.header.delimiter)
        if all(name in header for name in self._required):
            self.header = header
            return False
        is_labelled = all(row.text(name).isdecimal() for name in self._required)
        if is_labelled and filled[0][0] == "#" and filled[0][1:].isdecimal():  # as in #3
            return True
        numbers = [_DIGIT.search(row.text(name)) for name in (*self._required, *self._alternatives)]
        if len(filled) == 1 or _NOT_DATA.match(filled[0]) or not any(numbers):
            on_other_line(row.line, " ".join(filled))
            return False
        return True

    def every_row(self) -> Iterator[Row]:
        try:
            for cells in _reader(self._texts(), self.header.delimiter):
                line, self._line = self._line, 0
                if "\n" in "".join(cells):  # a quoted cell ran on over further lines
                    inner_lines = (inner for cell in cells for inner in cell.split("\n")[1:])
                    if any(map(self.has_row_in, inner_lines)):
                        raise InputError(f"line {line}: a quote is not closed before the next row")
                yield Row(self.header, cells or [""], line)
        except csv.Error as error:
            raise InputError(
                f"line {self._line}: a quote is never closed, or a cell is too long ({error})"
            ) from None

    def _texts(self) -> Iterator[str]:
        for line, text in self._lines:
            self._line = self._line or line
            yield self._cleaned(text)

    def _cleaned(self, text: str) -> str:
        text = without_page_markup(text) if self._has_page_markup else text
        return " ".join(text.split()) if self.header.delimiter == " " else text


def _check_spacing(row: Row) -> None:
    """Between spaces an empty cell is invisible, and the next would be read in its column."""
    header, cells = row.header, len(row.cells)
    header.first_row_cells = header.first_row_cells or min(cells, len(header.names))
    if cells != header.first_row_cells:
        raise InputError(
            f"line {row.line} has {cells} cells where {header.first_row_cells} are expected. "
            "Spaces cannot show an empty cell or an unnamed index column: save the table as CSV"
        )


def find_table(lines: Iterator[Line], *forms: Sequence[str]) -> Table | None:
    """Read up to the first line that has every column of one of the `forms`.

    A form names the columns that show a line to be a row. One that ends in * is a prefix.
    """
    mentions = [[_mention_of(column) for column in form] for form in forms]
    for text in _possible_headers(lines):
        if not any(all(mention.search(text) for mention in each) for each in mentions):
            continue
        for delimiter in _DELIMITERS:
            # Bars at the edges are a Markdown table's own cells, or else a web page's frame.
            has_page_markup = delimiter != "|" and text.lstrip().startswith((">", "|"))
            try:
                cells = split_cells(
                    without_page_markup(text) if has_page_markup else text, delimiter
                )
            except csv.Error:  # with this delimiter, a line break is outside the quotes
                continue
            header = TableHeader(cells, delimiter)
            found = [[fnmatch.filter(header.names, column) for column in form] for form in forms]
            for columns in filter(all, found):
                required = list(chain(*columns))
                if delimiter != " " or header.names[0] in required:  # or else the line is prose
                    alternatives = [name for first, *_ in found for name in first]
                    return Table(header, required, lines, has_page_markup, alternatives)
    return None


def _mention_of(column: str) -> re.Pattern[str]:
    """A quick test, which spares most lines of a log from being split."""
    words = column.replace("_", "[ _-]")
    return re.compile(rf"\b{words[:-1]}" if words[-1] == "*" else rf"\b{words}\b", re.IGNORECASE)


def _possible_headers(lines: Iterator[Line]) -> Iterator[str]:
    """Each line, and each run of lines that line breaks in quoted cells make one row."""
    held = ""
    for _, text in lines:
        held = held + text if held and len(held) + len(text) <= _MAX_HEADER_CHARS else ""
        if len(text) > _MAX_HEADER_CHARS:
            continue
        if '"' in text:
            if (held or text).count('"') % 2 and _OPEN_CELL.search(text):
                held = held or text
                continue
            if held:
                yield held
            held = ""
        yield text


def write_csv(stream: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would run as a formula gains a leading apostrophe."""
    csv.writer(stream, lineterminator="\n").writerows(
        [f"'{cell}" if _is_formula(cell) else cell for cell in row] for row in chain([header], rows)
    )


def without_formula_escape(text: str) -> str:
    """A cell without the apostrophe that `write_csv` gave it."""
    return text[1:] if text[:1] == "'" and _is_formula(text[1:]) else text


def _is_formula(cell: object) -> bool:
    return isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)


def without_page_markup(text: str) -> str:
    """A line without the `> ` or `| ... | |` that a web page put round it."""
    return text.lstrip("> |").rstrip("| \n")


def _reader(texts: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(texts, delimiter=delimiter, skipinitialspace=True)


def split_cells(text: str, delimiter: str) -> list[str]:
    """The cells of one row, as far as `csv` takes."""
    row = " ".join(text.split()) if delimiter == " " else text.rstrip("\n")
    return next(_reader([row[: csv.field_size_limit()]], delimiter))
