"""Problems of other operations than dense GEMM, in a table with `key_*` columns."""

import math
from collections.abc import Mapping
from contextlib import suppress

from gemmpick.core.key import Key, Param
from gemmpick.workloads.numerals import may_be_either, real_number, whole_number
from gemmpick.workloads.spreadsheet import Row, TableHeader, without_formula_escape
from gemmpick.workloads.text import errors_naming

KEY_PREFIX = "key_"
OPERATION_COLUMN = "key_operation"
_FLAGS = {"true": 1, "false": 0}


def is_keyed(header: TableHeader) -> bool:
    """Whether the table is of another operation than dense GEMM."""
    has_keys = any(name.startswith(KEY_PREFIX) for name in header.names)
    return has_keys and not all(name in header for name in "mnk")


def prefixed(header: TableHeader, prefix: str, keeps_case: bool = False) -> dict[str, str]:
    """For each column with this prefix, the rest of its name."""
    pairs = zip(header.names, header.spellings if keeps_case else header.names, strict=True)
    return {name: spelt[len(prefix) :] for name, spelt in pairs if name.startswith(prefix)}


class ValueColumns:
    """Reads keys' and parameters' cells, which hold whole numbers, fractions or words.

    A cell such as 1.024 is judged by the rest of its column, so `check` comes after the last row.
    """

    def __init__(self) -> None:
        self._firsts: dict[str, dict[str, Row]] = {}  # by column, and by the sort of its cell

    def key(self, row: Row, name_of_column: Mapping[str, str]) -> Key:
        """Without the columns whose cell is empty."""
        named = {name: self.value(row, x) for x, name in name_of_column.items() if row.text(x)}
        with errors_naming(f"line {row.line}"):
            return Key.checked(named)

    def value(self, row: Row, column: str) -> Param:
        text = row.text(column)
        value = parameter_value(text, row.header.delimiter)
        sort = "word" if isinstance(value, str) else "whole" if value % 1 == 0 else "fraction"
        if may_be_either(text.lstrip("'")):
            sort = "grouped" if isinstance(value, int) else "decimal"
        elif sort == "whole" and isinstance(value, float) and column.startswith(KEY_PREFIX):
            row.integer(column)  # refuses a size that a spreadsheet has rounded to 1.31E+05
        elif sort == "whole" and row.header.delimiter == "," and text.endswith(".0"):
            sort = "fraction"  # as pandas writes a whole number among fractions
        self._firsts.setdefault(column, {}).setdefault(sort, row)
        return value

    def check(self) -> None:
        for column, first in self._firsts.items():
            if doubtful := first.get("grouped" if "fraction" in first else "decimal"):
                raise doubtful.error(
                    column,
                    "which is ambiguous: write a whole number with no thousands separator, and a "
                    "fraction with four decimals",
                )
            if column.startswith(KEY_PREFIX) and "word" in first and len(first) > 1:
                number = next(row for sort, row in first.items() if sort != "word")
                raise first["word"].error(
                    column,
                    f"but in another row it is the number {number.text(column)}. A key is a "
                    "number in every row, or a word in every row",
                )


def parameter_value(text: str, delimiter: str = ",") -> Param:
    with suppress(ValueError):
        return whole_number(text.lstrip("'"), delimiter)
    if delimiter != "," or "," not in text:  # among commas, 2,1 is a pair
        with suppress(ValueError):
            number, _ = real_number(text.lstrip("'"), delimiter)
            if math.isfinite(number):
                return number
    return _FLAGS.get(text.lower(), without_formula_escape(text))
