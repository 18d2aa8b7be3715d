"""Results go to standard output; progress and remarks go to standard error."""

import json
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table

# Markup is off because names come from users' files.
results = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
remarks = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*(Column(name, overflow="fold") for name in header), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    results.print(f"\n{title}", style="bold")
    # A pipe has no width to respect, and a folded name cannot be copied.
    console = results if results.is_terminal else Console(markup=False, emoji=False, width=1000)
    console.print(table)
