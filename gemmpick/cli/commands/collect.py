import math
import signal
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from gemmpick import experiments
from gemmpick.cli.options import ExcludedWorkloads, JsonFigures, OperationName, RayAddress
from gemmpick.cli.output import remarks, results
from gemmpick.cli.progress import run_and_print
from gemmpick.experiments.api.collect import MOST_SAMPLED
from gemmpick.kernels import DENSE


def command(
    out: Annotated[Path, Option(metavar="DATASET", help="The Parquet file to make or resume.")],
    workload: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Measure this file's problems.")
    ] = None,
    sample: Annotated[
        int | None,
        Option(min=0, max=MOST_SAMPLED, help="Problems to sample [1000 with no workload]."),
    ] = None,
    minutes: Annotated[float, Option(help="Stop after this long, compiling included.")] = math.inf,
    seed: Annotated[int, Option(help="Another seed samples other problems.")] = 0,
    layout: Annotated[
        list[str] | None, Option(help="Layouts to sample; the first fills in for a workload.")
    ] = None,
    dtype: Annotated[
        list[str] | None, Option(help="Dtypes to sample; the first fills in for a workload.")
    ] = None,
    exclude: ExcludedWorkloads = None,
    instances: Annotated[
        Path | None, Option(metavar="FILE", help="Add this instance table's tiles to the space.")
    ] = None,
    timeout: Annotated[
        float, Option(min=1, help="Seconds that one compile or launch may take.")
    ] = 60,
    ray: RayAddress = None,
    operation: OperationName = DENSE,
    json: JsonFigures = False,
) -> None:
    """Benchmark the kernel space on every GPU here. Run again, it resumes.

    Example: gemmpick collect --sample 500 --minutes 5 --out h100.parquet
    """
    try:
        run_and_print(experiments.collect, locals() | {"workload": workload or None}, _print)
    except KeyboardInterrupt:
        remarks.print(
            "Interrupted. What was measured is saved: the same command goes on from here."
        )
        raise Exit(128 + signal.SIGINT) from None


def _print(report: dict[str, Any]) -> None:
    written = ", ".join(report["paths"])
    outcomes = ", ".join(f"{count:,} {name}" for name, count in report["outcomes"].items())
    results.print(
        f"Measured {report['measured']:,} problems into {written}: {outcomes or 'nothing new'}."
    )
    if left := report["remaining"]:
        results.print(f"{left:,} remain. The same command goes on from here.")
