"""The column `requires`, which states an instance's bounds: `k % 128 == 0 and m <= 16`."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from gemmpick.core.errors import InputError
from gemmpick.core.legality import UNBOUNDED
from gemmpick.workloads.key_table import is_keyed
from gemmpick.workloads.numerals import as_ascii
from gemmpick.workloads.spreadsheet import Row, TableHeader
from gemmpick.workloads.text import errors_naming, quoted

COLUMN = "requires"
MAX_BOUNDS = 100  # of one instance

Bound = tuple[str, int, int]  # as in a `Legality`

_SEPARATOR = re.compile(r"\band\b|&&?|[,;]", re.IGNORECASE)
_MULTIPLE = re.compile(r"(\w++)\s*+%\s*+([1-9]\d{0,14})\s*+==?\s*+0")
_COMPARISON = re.compile(r"(\w++)\s*+([<>=]=?)\s*+(-?\d{1,16})")


def is_their_table(header: TableHeader) -> bool:
    """Whether a table has instances and what they require, and no problems."""
    has_problems = "m" in header or is_keyed(header)
    return COLUMN in header and "instance" in header and not has_problems


class Requirements:
    """What rows say of their instances. The sizes are known only when every file has been read."""

    def __init__(self) -> None:
        self._places: dict[tuple[str, str], str] = {}  # by instance and conditions

    def add(self, instance: str, row: Row, path: Path) -> None:
        if any(cell.strip() for cell in row.cells[len(row.header.names) :]):
            raise row.error(COLUMN, "and more cells follow: join the conditions with `and`")
        if conditions := row.text(COLUMN):
            self._places.setdefault((instance, conditions), f"{path}: line {row.line}")

    def bounds(self, timed: Collection[str], sizes: Collection[str]) -> dict[str, list[Bound]]:
        """Those of each instance. Where its rows differ, all hold."""
        found: dict[str, list[Bound]] = {}
        for (instance, conditions), place in self._places.items():
            with errors_naming(place):
                found[instance] = sorted({*found.get(instance, ()), *_bounds(conditions, sizes)})
                if len(found[instance]) > MAX_BOUNDS:
                    raise InputError(f"an instance is limited to {MAX_BOUNDS} conditions")
                if instance not in timed:  # a misspelt name would leave its kernel unbounded
                    raise InputError(f"no timing is of the instance {quoted(instance)}")
        return found


def _bounds(text: str, sizes: Collection[str]) -> Iterator[Bound]:
    """`sizes` are the names that a condition may use, in any letter case."""
    spelling = {size.lower(): size for size in sizes}
    for condition in _SEPARATOR.split(as_ascii(text).replace("≤", "<=").replace("≥", ">=")):
        found = _MULTIPLE.fullmatch(condition.strip()) or _COMPARISON.fullmatch(condition.strip())
        if not found:
            raise InputError(
                f"{COLUMN} is {quoted(text)}, but must be conditions such as `k % 128 == 0` and "
                "`m <= 16`, joined by `and`"
            )
        if not (size := spelling.get(found[1].lower())):
            raise InputError(
                f"{COLUMN} names {quoted(found[1])}, but the sizes are {', '.join(sizes)}"
            )
        if found.re is _MULTIPLE:
            yield f"{size}%{found[2]}", 0, 0
            continue
        sign, limit = found[2], int(found[3])
        if sign[0] != "<":
            yield size, limit + (sign == ">"), UNBOUNDED
        if sign[0] != ">":
            yield size, -UNBOUNDED, limit - (sign == "<")
