from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gemmpick import experiments
from gemmpick.cli.evaluation import print_evaluation
from gemmpick.cli.options import JsonFigures, ReportPath
from gemmpick.cli.progress import run_and_print


def command(
    dataset: Annotated[
        Path | None, Argument(help="A dataset or timings table. Default: the bundled H100 one.")
    ] = None,
    selector: Annotated[
        Path | None, Option(help="A selector file. Default: the shipped H100 one.")
    ] = None,
    held_out: Annotated[
        bool,
        Option(
            "--held-out",
            help="Score only the shapes that the selector's split holds out.",
        ),
    ] = False,
    report: ReportPath = None,
    json: JsonFigures = False,
) -> None:
    """Score a selector's picks against the tuned ones, from stored timings.

    On the dataset that the selector was trained on, only held-out problems are scored.

    Example: gemmpick evaluate timings.csv --selector selector.json --report report.html
    """
    run_and_print(experiments.evaluate, locals(), print_evaluation)
