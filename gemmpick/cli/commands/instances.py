import sys
from pathlib import Path
from typing import Annotated

import typer

from gemmpick import extras
from gemmpick.cli.options import OperationName
from gemmpick.cli.output import print_table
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
    else:
        header, rows = _own_space(operation, column_each=csv)
    if csv:
        write_csv(sys.stdout, header, rows)
    else:
        print_table(f"Instances: {len(rows):,}", header, rows)


def _own_space(operation: str, column_each: bool) -> tuple[list[str], list[list[object]]]:
    extras.require("gpu")
    instances = operation_named(operation).space.instances()
    if not column_each:
        return ["name", "family", "params"], [
            [each.name, each.family, " ".join(f"{name}={value}" for name, value in each.settings)]
            for each in instances
        ]
    names = list(dict.fromkeys(name for each in instances for name in each.params))
    return ["name", "family", *names], [
        [each.name, each.family, *(each.params.get(name, "") for name in names)]
        for each in instances
    ]
