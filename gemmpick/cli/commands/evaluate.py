from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gemmpick import experiments
from gemmpick.cli.evaluation import print_evaluation
from gemmpick.cli.options import JsonFigures, ReportPath
from gemmpick.cli.output import print_json
from gemmpick.cli.progress import shown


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
            help="Score only the shapes that the selector's split holds out: for a dataset that "
            "has grown since training, or is part of what was trained on.",
        ),
    ] = False,
    report: ReportPath = None,
    json: JsonFigures = False,
) -> None:
    """Score a selector's picks against the tuned ones, from stored timings.

    On the dataset that the selector was trained on, only held-out problems are scored.

    Example: gemmpick evaluate timings.csv --selector selector.json --report report.html
    """
    run = partial(experiments.evaluate, dataset, selector, held_out=held_out, report=report)
    shown(run, print_json if json else print_evaluation)
