import os
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from gemmpick import experiments
from gemmpick.cli.options import (
    ExcludedWorkloads,
    JsonFigures,
    OperationName,
    OperationsEngine,
    RayAddress,
    TensorParallel,
    TrackingUri,
)
from gemmpick.cli.output import print_figures, results
from gemmpick.cli.progress import run_and_print
from gemmpick.kernels import DENSE
from gemmpick.report.wording import incomparable_remarks

_NAMES = {"current": "the current selector", "champion": "the champion", "torch": "always torch"}
_COLUMNS = {
    "mean efficiency": ("efficiency.mean", "{:.4f}"),
    "p10": ("efficiency.p10", "{:.4f}"),
    "min": ("efficiency.min", "{:.4f}"),
    "speed-up": ("speedup.geomean", "{:.3f}x"),
}


def command(
    workload: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE", help="Time this file's problems first, and keep the winner of each."
        ),
    ] = None,
    minutes: Annotated[float, Option(help="For all of it, compiling and training too.")] = 5,
    layout: Annotated[
        list[str] | None, Option(help="Layouts to tune. Default: the workload's, or all.")
    ] = None,
    dtype: Annotated[
        list[str] | None, Option(help="Dtypes to tune. Default: the workload's, or bfloat16.")
    ] = None,
    exclude: ExcludedWorkloads = None,
    ray: RayAddress = None,
    tracking_uri: TrackingUri = None,
    operation: OperationName = DENSE,
    engine: OperationsEngine = None,
    tensor_parallel: TensorParallel = 1,
    json: JsonFigures = False,
) -> None:
    """Collect, train, check and install a selector for this GPU. Run again, it goes on.

    Example: gemmpick tune --workload shapes.csv --minutes 5
    """
    # XGBoost trains while every core compiles, and there many threads only wait for one another.
    os.environ.setdefault("OMP_NUM_THREADS", str(min(4, len(os.sched_getaffinity(0)))))
    run_and_print(experiments.tune, locals(), _print_words)


def _print_words(report: dict[str, Any]) -> None:
    first, was_audited = report.get("refused_tree", report), report["scored_on"] == "audit"
    if was_audited:
        _print_beside_rivals(
            f"On {first['problems']:,} audit problems, which were not trained on", first
        )
    if workload := report.get("workload"):
        _print_beside_rivals(
            f"On {workload['problems']:,} workload problems, whose measured winners are kept: "
            f"against the best of those timed (a median of {workload['instances_timed']:g})",
            workload,
        )
    results.print()
    if left := report["workload_unmeasured"]:
        results.print(f"{left:,} workload problems have no winner yet. The same command goes on.")
    if first["lost_to"]:
        rivals = " and than ".join(_NAMES[name] for name in first["lost_to"])
        results.print(
            f"Version {first['version']} of {first['model']} is worse than {rivals}, so it is not "
            "installed. The same command adds to the timings, and tries again."
        )
    if report["promoted"]:
        is_new = was_audited and first is report
        what = "" if is_new else ", the current selector with the workload's winners,"
        results.print(
            f"Version {report['version']} of {report['model']}{what} is the champion, and is "
            f"installed as {report['selector']}. `gemmpick rollback` undoes that."
        )
    results.print(f"Took {report['seconds']:.0f} s. The timings are in {report['timings']}.")


def _print_beside_rivals(title: str, found: dict[str, Any]) -> None:
    named = {"the new selector": found} | {_NAMES[n]: its for n, its in found["rivals"].items()}
    print_figures(title, _COLUMNS, named)
    for remark in incomparable_remarks(found):
        results.print(remark)
