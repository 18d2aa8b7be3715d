import math
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gemmpick.cli.evaluation import print_evaluation
from gemmpick.cli.output import print_json, print_table, remarks, results
from gemmpick.experiments import extras
from gemmpick.files import check_destination
from gemmpick.problem import Gpu, InputError
from gemmpick.selector import cards

_FIGURES = ("sms", "bandwidth_gbs", "tflops", "shared_bytes")


def command(
    datasets: Annotated[
        list[Path] | None,
        Argument(help="Datasets or timings tables. Default: the bundled H100 dataset."),
    ] = None,
    out: Annotated[Path, Option(help="The selector file to write.")] = Path("selector.json"),
    tracking_uri: Annotated[
        str | None,
        Option(help="MLflow's store. Default: MLFLOW_TRACKING_URI, or sqlite:///mlflow.db."),
    ] = None,
    split: Annotated[
        str, Option(metavar="mnk|nk", help="Hold out by shape, or by whole weight matrix.")
    ] = "mnk",
    holdout: Annotated[float, Option(help="The share of shapes held out, up to 0.9.")] = 0.15,
    seed: Annotated[int, Option(min=0, max=2**31 - 1, help="For the split and the models.")] = 0,
    search: Annotated[
        int, Option(min=0, max=1000, metavar="N", help="Try N settings on validation shapes.")
    ] = 0,
    thorough: Annotated[
        bool, Option("--thorough", help="A larger tree, in about three times as long.")
    ] = False,
    gpu: Annotated[
        str | None, Option(help="The card that a timings table was measured on, such as A100.")
    ] = None,
    sms: Annotated[int | None, Option(min=1, max=10**6, help="Its SMs or compute units.")] = None,
    bandwidth_gbs: Annotated[float | None, Option(help="Its memory bandwidth, GB/s.")] = None,
    tflops: Annotated[float | None, Option(help="Its dense 16-bit TFLOPS.")] = None,
    shared_bytes: Annotated[
        int | None, Option(min=1, max=2**40, help="Its shared memory or LDS for one block.")
    ] = None,
    json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Train a selector, score it on held-out shapes, and log the run to MLflow.

    Example: gemmpick train timings.csv --gpu MI300X --sms 304 --out mi300x.json
    """
    extras.require("train")
    from gemmpick.dataset import BUNDLED, load
    from gemmpick.experiments.tracking import Tracker
    from gemmpick.experiments.training import train
    from gemmpick.experiments.user_selectors import write
    from gemmpick.models.settings import THOROUGH, Settings
    from gemmpick.models.split import Split

    paths = datasets or [BUNDLED]
    shapes = Split.checked(split, holdout, seed)
    check_destination("--out", out, paths)
    dataset = load(paths, gpu, sms)
    figures = zip(_FIGURES, (sms, bandwidth_gbs, tflops, shared_bytes), strict=True)
    card = _card(dataset.gpu, gpu, {field: value for field, value in figures if value is not None})
    tracker = Tracker(tracking_uri)

    remarks.print(
        f"Training on {len(dataset.rows):,} measurements (problems: {len(dataset.problems):,}, "
        f"instances: {len(dataset.instances):,}) ..."
    )
    settings = (THOROUGH if thorough else Settings())._replace(seed=seed)
    trained = train(dataset, card, shapes, settings, search)
    write(trained.file, out)
    run_id = None
    try:
        run_id = tracker.log(trained, out)
    finally:
        _print(trained.report | {"selector": str(out), "run_id": run_id}, json)


def _card(measured: Gpu | None, name: str | None, figures: dict[str, Any]) -> Gpu:
    """The dataset's own card, or the one that the options describe."""
    if measured:
        if figures or (name and cards.named(name, [measured]) != measured):
            raise InputError(
                f"the dataset was measured on {measured.name}: options that describe a card are "
                "for timings tables only"
            )
        return measured
    for field, value in figures.items():
        if not (math.isfinite(value) and value >= 0.001):
            raise InputError(f"{_option(field)} must be a positive number, not {value}")
    if known := name and cards.named(name):
        return known._replace(**figures)
    if assumed := [f"{_option(f)} {getattr(cards.H100, f)}" for f in _FIGURES if f not in figures]:
        reason = f"The card {name!r} is not known" if name else "No --gpu was named"
        remarks.print(f"{reason}: assuming an H100's {' '.join(assumed)}.")
    return cards.H100._replace(name=name or "unnamed GPU", capability=0, **figures)


def _option(field: str) -> str:
    return "--" + field.replace("_", "-")


def _print(report: dict[str, Any], json: bool) -> None:
    if json:
        print_json(report)
        return
    if "search" in report:
        _print_search(report["search"])
    print_evaluation(report)
    results.print(
        f"\nWrote {report['selector']}, which picks among {report['portfolio']} of "
        f"{report['instances']} instances."
    )
    if report["run_id"]:
        results.print(f"Logged as MLflow run {report['run_id']}.")


def _print_search(trials: list[dict[str, Any]]) -> None:
    first = trials[0]["settings"]
    varied = [name for name in first if any(t["settings"][name] != first[name] for t in trials)]
    rows = (
        [
            *(trial["settings"][name] for name in varied),
            *(f"{trial['validation']['efficiency'][figure]:.4f}" for figure in ("mean", "p10")),
            "chosen" if trial["chosen"] else "",
        ]
        for trial in trials
    )
    print_table("Efficiency on validation shapes", [*varied, "mean", "p10", ""], rows)
    results.print()
