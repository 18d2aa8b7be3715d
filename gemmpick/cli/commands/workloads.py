import sys
from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gemmpick.cli import options
from gemmpick.cli.output import print_table, remarks
from gemmpick.kernels import DENSE

_ROWS_SHOWN = 2000  # laying out a table takes seconds beyond this


def command(
    files: Annotated[list[Path], Argument(help="Models, traces, scripts, logs or tables.")],
    layout: options.DefaultLayout = "rc",
    dtype: options.DefaultDtype = "bfloat16",
    tokens: options.Tokens = None,
    tensor_parallel: options.TensorParallel = 1,
    csv: Annotated[bool, Option("--csv", help="Print CSV, itself a workload.")] = False,
    operation: options.OperationName = DENSE,
    engine: options.OperationsEngine = None,
) -> None:
    """List the distinct GEMMs in some files.

    Formats are recognised by content, and nothing in a file is run.

    Example: gemmpick workloads tunableop_results0.csv --csv
    """
    from gemmpick.engines import engine_of, workload_in
    from gemmpick.experiments.api.inputs import problems_in
    from gemmpick.workloads.listing import Listing
    from gemmpick.workloads.model_config import TOKENS
    from gemmpick.workloads.spreadsheet import write_csv

    counts = TOKENS if tokens is None else options.token_counts(tokens)
    workload = workload_in(
        engine or engine_of(operation),
        files,
        layout=layout,
        dtype=dtype,
        tokens=counts,
        tensor_parallel=tensor_parallel,
    )
    calls, notes = problems_in(workload, operation)
    for note in notes:
        remarks.print(f"note: {note}")
    dense = [each for each in workload.entries if each.problem.operation == DENSE]
    listing = Listing(dense) if operation == DENSE else Listing.of_counts(calls)
    header, problems = listing.columns, len(listing)
    summary = f"Distinct problems: {problems:,}. Records read: {sum(calls.values()):,}."
    if csv:
        write_csv(sys.stdout, header, listing)
        remarks.print(summary)
        return
    rows = list(islice(listing, _ROWS_SHOWN))
    used = [i for i in range(len(header)) if any(row[i] != "" for row in rows)]
    print_table(summary, [header[i] for i in used], ([row[i] for i in used] for row in rows))
    if problems > _ROWS_SHOWN:
        remarks.print(f"These are the first {_ROWS_SHOWN:,}; --csv lists them all.")
