import sys
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from gemmpick.cli.options import OperationName
from gemmpick.kernels import DENSE

_ROWS_SHOWN = 2000  # laying out a table takes seconds beyond this


def command(
    files: Annotated[
        list[Path],
        typer.Argument(help="Model configs, profiler traces, scripts, logs or tables."),
    ],
    layout: Annotated[str, typer.Option(help="Where a file gives none: rc, rr, cr or cc.")] = "rc",
    dtype: Annotated[str, typer.Option(help="Where a file gives none.")] = "bfloat16",
    tokens: Annotated[
        str | None,
        typer.Option(metavar="N,...", help="For a model's config. Default: 1,8,64,512,4096."),
    ] = None,
    tensor_parallel: Annotated[
        int, typer.Option(min=1, metavar="P", help="For a model's config: one of P GPUs' share.")
    ] = 1,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV, itself a workload.")] = False,
    operation: OperationName = DENSE,
) -> None:
    """List the distinct GEMMs in some files.

    Formats are recognised by content, and nothing in a file is run.

    Example: gemmpick workloads tunableop_results0.csv --csv
    """
    from gemmpick.cli.output import print_table, remarks
    from gemmpick.cli.tokens import token_counts
    from gemmpick.experiments.api.inputs import problems_in
    from gemmpick.workloads import read_workload
    from gemmpick.workloads.key_table import key_rows
    from gemmpick.workloads.listing import COLUMNS, listing_rows
    from gemmpick.workloads.model_config import TOKENS
    from gemmpick.workloads.spreadsheet import write_csv

    counts = TOKENS if tokens is None else token_counts(tokens)
    workload = read_workload(
        files, layout=layout, dtype=dtype, tokens=counts, tensor_parallel=tensor_parallel
    )
    calls, notes = problems_in(workload, operation)
    for note in notes:
        remarks.print(f"note: {note}")
    if operation == DENSE:
        header, all_rows = list(COLUMNS), listing_rows(workload)
        problems = sum(1 for _ in workload.listing())
    else:
        (header, all_rows), problems = key_rows(calls), len(calls)
    summary = f"Distinct problems: {problems:,}. Records read: {sum(calls.values()):,}."
    if csv:
        write_csv(sys.stdout, header, all_rows)
        remarks.print(summary)
        return
    rows = list(islice(all_rows, _ROWS_SHOWN))
    used = [i for i in range(len(header)) if any(row[i] != "" for row in rows)]
    print_table(summary, [header[i] for i in used], ([row[i] for i in used] for row in rows))
    if problems > _ROWS_SHOWN:
        remarks.print(f"These are the first {_ROWS_SHOWN:,}; --csv lists them all.")
