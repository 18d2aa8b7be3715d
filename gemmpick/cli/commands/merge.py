from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from gemmpick import extras


def command(
    datasets: Annotated[
        list[Path], typer.Argument(metavar="DATASET...", help="The datasets to join.")
    ],
    out: Annotated[
        Path, typer.Option(metavar="DATASET", help="The file to write. It may be one of them.")
    ],
) -> None:
    """Join datasets that were collected apart, on the same kind of card.

    Where several have measured a problem on an instance, the last one named is kept.

    Example: gemmpick merge monday.parquet tuesday.parquet --out h100.parquet
    """
    if not (find_spec("pandas") and find_spec("pyarrow")):  # which the gpu extra brings too
        extras.require("train")
    from gemmpick.cli.output import results
    from gemmpick.dataset.recorder import merge_files

    merged = merge_files(datasets, out)
    results.print(
        f"{out}: {len(merged.rows):,} measurements of {len(merged.instances):,} instances "
        f"on {len(merged.problems):,} problems"
    )
