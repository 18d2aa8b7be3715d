"""Results go to standard output; progress and remarks go to standard error."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from gemmpick.report.text import printable

if TYPE_CHECKING:
    from rich.console import Console

# A column's heading, with the path of its figure in a report and the figure's format.
Columns = Mapping[str, tuple[str, str]]


class _Stream:
    """rich is imported on first use, which `--help` would otherwise wait for."""

    def __init__(self, **settings: Any) -> None:
        self._settings = settings

    @cached_property
    def console(self) -> "Console":
        from rich.console import Console

        # Markup is off because names come from users' files.
        return Console(markup=False, emoji=False, **self._settings)

    def print(self, *objects: object, **options: Any) -> None:
        shown = (printable(each) if isinstance(each, str) else each for each in objects)
        self.console.print(*shown, **options)


results = _Stream(highlight=False, soft_wrap=True)
remarks = _Stream(highlight=False, soft_wrap=True, stderr=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.table import Column, Table

    columns = (Column(printable(name), overflow="fold") for name in header)
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    results.print(f"\n{title}", style="bold")
    # A pipe has no width to respect, and a folded name cannot be copied.
    (results if results.console.is_terminal else _Stream(width=1000)).print(table)


def print_figures(title: str, columns: Columns, reports: Mapping[str, Any]) -> None:
    """A row for each report. A column that is empty in every row is left out."""
    cells = {
        heading: [_cell(report, *column) for report in reports.values()]
        for heading, column in columns.items()
    }
    used = {heading: column for heading, column in cells.items() if any(column)}
    print_table(title, ["", *used], zip(reports, *used.values(), strict=True))


def print_groups(columns: Columns, report: Mapping[str, Any]) -> None:
    for grouping, groups in report["by"].items():
        print_figures(f"By {grouping.replace('_', ' ')}", columns, groups)


def _cell(report: Any, path: str, form: str) -> str:
    for name in path.split("."):
        if (report := report.get(name)) is None:
            return ""
    return form.format(report)
