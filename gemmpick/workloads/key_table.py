"""Problems of other operations than dense GEMM, in a table with `key_*` columns."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress

from gemmpick.core.errors import InputError
from gemmpick.core.key import Key, Param
from gemmpick.workloads.numerals import real_number, whole_number
from gemmpick.workloads.spreadsheet import Row, TableHeader, without_formula_escape

KEY_PREFIX = "key_"
OPERATION_COLUMN = "key_operation"
_FLAGS = {"true": 1, "false": 0}


def is_keyed(header: TableHeader) -> bool:
    """Whether the table is of another operation than dense GEMM."""
    has_keys = any(name.startswith(KEY_PREFIX) for name in header.names)
    return has_keys and not all(name in header for name in "mnk")


def spellings(header: TableHeader, prefix: str) -> dict[str, str]:
    """For each column with this prefix, the rest of its name as it was written."""
    pairs = zip(header.names, header.spellings, strict=True)
    return {name: spelt[len(prefix) :] for name, spelt in pairs if name.startswith(prefix)}


def key_in(row: Row, name_of_column: Mapping[str, str]) -> Key:
    """Without the columns whose cell is empty."""
    cells = ((name, row.text(column)) for column, name in name_of_column.items())
    try:
        return Key.checked(
            {name: parameter_value(x, row.header.delimiter) for name, x in cells if x}
        )
    except InputError as error:
        raise InputError(f"line {row.line}: {error}") from None


def workload_key(row: Row) -> tuple[Key, int]:
    """With its count. Its operation checks the names and values later."""
    if not row.text(OPERATION_COLUMN):
        raise row.error(OPERATION_COLUMN, "")
    columns = (name for name in row.header.names if name.startswith(KEY_PREFIX))
    key = key_in(row, {name: name.removeprefix(KEY_PREFIX) for name in columns})
    return key, row.integer("count", 1)


def key_rows(counts: Mapping[Key, int]) -> tuple[list[str], Iterator[list[object]]]:
    """A header and rows, of one operation, that read back as a workload."""
    names = ["operation", *(name for name in next(iter(counts)).names if name != "operation")]
    rows: Iterator[list[object]] = (
        [*map(key.as_dict().get, names), n] for key, n in counts.items()
    )
    return [*(KEY_PREFIX + name for name in names), "count"], rows


def parameter_value(text: str, delimiter: str = ",") -> Param:
    with suppress(ValueError):
        return whole_number(text, delimiter)
    if delimiter != "," or "," not in text:  # among commas, 2,1 is a pair
        with suppress(ValueError):
            number, _ = real_number(text, delimiter)
            if math.isfinite(number):
                return number
    return _FLAGS.get(text.lower(), without_formula_escape(text))
