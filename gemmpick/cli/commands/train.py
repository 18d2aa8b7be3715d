from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gemmpick import experiments
from gemmpick.cli.evaluation import print_evaluation
from gemmpick.cli.options import JsonFigures, RunsUri
from gemmpick.cli.output import print_table, results
from gemmpick.cli.progress import run_and_print
from gemmpick.core.errors import InputError
from gemmpick.experiments.api.train import MOST_SEED, MOST_TRIES


def command(
    datasets: Annotated[
        list[Path] | None,
        Argument(help="Datasets or timings tables. Default: the bundled ones, for the H100."),
    ] = None,
    out: Annotated[Path, Option(help="The selector file to write.")] = Path("selector.json"),
    start: Annotated[
        str | None,
        Option("--from", metavar="SELECTOR", help="Continue from this selector file, or runs:/ID."),
    ] = None,
    tracking_uri: RunsUri = None,
    run_name: Annotated[
        str | None, Option(metavar="NAME", help="The run's name. Default: the GPU and the data.")
    ] = None,
    tag: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="A tag of the run. May be repeated.")
    ] = None,
    experiment: Annotated[
        str | None, Option(metavar="NAME", help="The run's experiment. Default: gemmpick.")
    ] = None,
    split: Annotated[
        str, Option(metavar="mnk|nk", help="Hold out by shape, or by whole weight matrix.")
    ] = "mnk",
    holdout: Annotated[float, Option(help="The share of shapes held out, up to 0.9.")] = 0.15,
    seed: Annotated[int, Option(min=0, max=MOST_SEED, help="For the split and the models.")] = 0,
    search: Annotated[
        int, Option(min=0, max=MOST_TRIES, metavar="N", help="Try N settings on validation shapes.")
    ] = 0,
    thorough: Annotated[
        bool, Option("--thorough", help="Train about three times as long.")
    ] = False,
    compact: Annotated[
        bool,
        Option("--compact", help="One small tree: faster picks, a little worse, no predict."),
    ] = False,
    other_card: Annotated[
        list[Path] | None,
        Option(metavar="DATASET", help="Also learn from a card of the same compute capability."),
    ] = None,
    gpu: Annotated[
        str | None, Option(help="The card that a timings table was measured on, such as A100.")
    ] = None,
    sms: Annotated[int | None, Option(min=1, max=10**6, help="Its SMs or compute units.")] = None,
    bandwidth_gbs: Annotated[float | None, Option(help="Its memory bandwidth, GB/s.")] = None,
    tflops: Annotated[float | None, Option(help="Its dense 16-bit TFLOPS.")] = None,
    shared_bytes: Annotated[
        int | None, Option(min=1, max=2**40, help="Its shared memory or LDS for one block.")
    ] = None,
    json: JsonFigures = False,
) -> None:
    """Train a selector, score it on held-out shapes, and log the run to MLflow.

    Example: gemmpick train timings.csv --gpu MI300X --sms 304 --out mi300x.json
    """
    options = dict(locals())
    options["tags"] = dict(map(_key_and_value, options.pop("tag") or ()))
    run_and_print(partial(experiments.train, *options.pop("datasets") or ()), options, _print)


def _key_and_value(tag: str) -> tuple[str, str]:
    key, equals, value = tag.partition("=")
    if not equals:
        raise InputError(f"--tag takes KEY=VALUE, not {tag!r}")
    return key, value


def _print(report: dict[str, Any]) -> None:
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
