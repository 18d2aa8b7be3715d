from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from gemmpick import experiments
from gemmpick.cli.evaluation import COLUMNS
from gemmpick.cli.options import JsonFigures, ReportPath, RunsUri
from gemmpick.cli.output import print_figures, print_table, results
from gemmpick.cli.progress import run_and_print
from gemmpick.report.wording import comparison_outcome, comparison_scope


def command(
    a: Annotated[str, Argument(help="A selector file, or runs:/ID.")],
    b: Annotated[str, Argument(help="The selector to compare with it.")],
    dataset: Annotated[
        Path | None, Argument(help="A dataset or timings table. Default: the bundled H100 one.")
    ] = None,
    tracking_uri: RunsUri = None,
    report: ReportPath = None,
    json: JsonFigures = False,
) -> None:
    """Score two selectors on the same problems, which neither was trained on.

    Example: gemmpick compare old.json new.json timings.csv
    """
    run_and_print(experiments.compare, locals(), _print)


def _print(report: dict[str, Any]) -> None:
    sides = {role.upper(): report[role] for role in "ab"}
    results.print("\n".join(comparison_scope(report)))
    errors = report["standard_error"]
    columns = {**COLUMNS, "standard error of the mean": ("error", "{:.4f}")}
    rows = {name: side | {"error": errors[name.lower()]} for name, side in sides.items()}
    print_figures("Efficiency: tuned time over picked time", columns, rows)
    results.print(f"\n{comparison_outcome(report)}")
    for kind in ("wins", "losses"):
        if report[kind]:
            header = ("problem", "A picked", "µs", "efficiency", "B picked", "µs", "efficiency")
            print_table(f"B's largest {kind}", header, map(_row, report[kind]))


def _row(change: dict[str, Any]) -> list[str]:
    row = [change["problem"]]
    for side in (change["a"], change["b"]):
        row += [side["picked"], f"{side['picked_us']:.1f}", f"{side['efficiency']:.3f}"]
    return row
