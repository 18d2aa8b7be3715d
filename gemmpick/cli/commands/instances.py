import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from gemmpick import extras
from gemmpick.cli.options import OperationName
from gemmpick.cli.output import print_table
from gemmpick.core.instance import LARGE_FAMILY, Instance
from gemmpick.kernels import DENSE, operation_named

_COLUMNS_SHOWN = 8  # of a file's forty-odd


def command(
    file: Annotated[
        Path | None, typer.Argument(help="A table of Composable Kernel instances.")
    ] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV, with every parameter.")] = False,
    operation: OperationName = DENSE,
) -> None:
    """List the kernel instances in a file, or gemmpick's own.

    Example: gemmpick instances ck_gemm_instances.cpp --csv
    """
    from gemmpick.workloads.instance_table import instance_rows, read_instance_table
    from gemmpick.workloads.spreadsheet import write_csv

    if file:
        header, rows = instance_rows(read_instance_table(file))
        if not csv:
            header, rows = header[:_COLUMNS_SHOWN], [row[:_COLUMNS_SHOWN] for row in rows]
        count = len(rows)
    else:
        extras.require("gpu")
        own = operation_named(operation).space.instances()
        (header, rows), count = _in_full(own) if csv else _in_brief(own), len(own)
    if csv:
        write_csv(sys.stdout, header, rows)
    else:
        print_table(f"Instances: {count:,}", header, rows)


def _in_full(instances: Sequence[Instance]) -> tuple[list[str], list[list[object]]]:
    names = list(dict.fromkeys(name for each in instances for name in each.params))
    return ["name", "family", *names], [
        [each.name, each.family, *(each.params.get(name, "") for name in names)]
        for each in instances
    ]


def _in_brief(instances: Sequence[Instance]) -> tuple[list[str], list[list[object]]]:
    """A large family comes last, in one row with the range of each parameter."""
    sizes = Counter(each.family for each in instances)
    rows: list[list[object]] = [
        [each.name, each.family, " ".join(f"{name}={value}" for name, value in each.settings)]
        for each in instances
        if sizes[each.family] <= LARGE_FAMILY
    ]
    for family in (family for family, size in sizes.items() if size > LARGE_FAMILY):
        values = defaultdict(set)
        for name, value in chain(*(x.settings for x in instances if x.family == family)):
            values[name].add(value)
        ranges = " ".join(
            f"{name}={min(own)}" + f"..{max(own)}" * (len(own) > 1) for name, own in values.items()
        )
        rows.append([f"{sizes[family]:,} more, which --csv lists", family, ranges])
    return ["name", "family", "params"], rows
