from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gemmpick.cli import extras
from gemmpick.cli.evaluation import print_evaluation
from gemmpick.cli.output import print_json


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
    json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Score a selector's picks against the tuned ones, from stored timings.

    On the dataset that the selector was trained on, only held-out problems are scored.

    Example: gemmpick evaluate timings.csv --selector selector.json
    """
    extras.require("train")
    from gemmpick.dataset import BUNDLED, load
    from gemmpick.experiments.evaluation import evaluate
    from gemmpick.selector.file import read
    from gemmpick.selector.installed import SHIPPED_FOLDER

    file = read(selector or Path(SHIPPED_FOLDER, "h100.json"))
    report = evaluate(load([dataset or BUNDLED]), file, held_out)
    (print_json if json else print_evaluation)(report)
