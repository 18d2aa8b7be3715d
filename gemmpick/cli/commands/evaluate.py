from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gemmpick.cli.evaluation import print_evaluation
from gemmpick.cli.output import print_json, remarks
from gemmpick.experiments import extras
from gemmpick.experiments.report import destination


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
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write a page of charts and tables too.")
    ] = None,
    json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Score a selector's picks against the tuned ones, from stored timings.

    On the dataset that the selector was trained on, only held-out problems are scored.

    Example: gemmpick evaluate timings.csv --selector selector.json --report report.html
    """
    extras.require("train")
    from gemmpick.dataset import BUNDLED, load
    from gemmpick.experiments.evaluation import evaluate
    from gemmpick.selector.file import read
    from gemmpick.selector.installed import SHIPPED_FOLDER

    selector, dataset = selector or Path(SHIPPED_FOLDER, "h100.json"), dataset or BUNDLED
    if report:
        destination.check(report, (selector, dataset))
    file = read(selector)
    timings = load([dataset], file.gpu.name, file.gpu.sms)
    figures = evaluate(timings, file, held_out)
    # The page comes first, since a closed pipe ends the printing and the command with it.
    try:
        if report:
            remarks.print(f"Writing {report} ...")
            from gemmpick.experiments.report import page, stored

            sources = {"dataset": dataset.name, "selector": selector.name}
            page.write(stored.of_evaluation(timings, file, figures, sources), report)
    finally:
        (print_json if json else print_evaluation)(figures)
