import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from gemmpick import experiments
from gemmpick.bench import peers as known_peers
from gemmpick.cli.options import (
    DefaultDtype,
    DefaultLayout,
    JsonFigures,
    OperationName,
    ReportPath,
    SelectorPath,
)
from gemmpick.cli.output import print_figures, print_groups, print_table, remarks, results
from gemmpick.cli.progress import run_and_print
from gemmpick.core.errors import InputError
from gemmpick.kernels import DENSE
from gemmpick.report.wording import bench_remarks, bench_scope, peer_remarks

_PEERS_HELP = (
    f"{', '.join(known_peers.NAMES)} or all. `exhaustive` times our whole space. "
    f"{', '.join(known_peers.SLOW_TUNERS)} run on {known_peers.SLOW_SAMPLE} problems at most."
)
_WORST_LISTED = 10
_COLUMNS = {
    "problems": ("problems", "{:,}"),
    "speed-up": ("speedup.geomean", "{:.3f}x"),
    "min": ("speedup.min", "{:.3f}x"),
    "max": ("speedup.max", "{:.3f}x"),
    ">5% slower": ("speedup.share_slower", "{:.1%}"),
    "left to torch": ("share_vendor", "{:.0%}"),
    "efficiency": ("efficiency.mean", "{:.3f}"),
    "p10": ("efficiency.p10", "{:.3f}"),
    "p1": ("efficiency.p1", "{:.3f}"),
}


def command(
    workload: Annotated[list[Path], Option(metavar="FILE", help="The problems to run.")],
    peers: Annotated[str, Option(metavar="NAME,...", help=_PEERS_HELP)] = "torch",
    sample: Annotated[
        int | None, Option(metavar="N", min=1, help="Run N of the problems, the same every time.")
    ] = None,
    selector: SelectorPath = None,
    layout: DefaultLayout = "rc",
    dtype: DefaultDtype = "bfloat16",
    report: ReportPath = None,
    operation: OperationName = DENSE,
    json: JsonFigures = False,
) -> None:
    """Time the picks against torch and the peers on this GPU, checking every result.

    Example: gemmpick bench --workload shapes.csv
    """
    options = dict(locals())
    with _interruptible() as signals:
        result = run_and_print(experiments.bench, options, _print)
    if result.partial:
        remarks.print("Interrupted. The figures are of what was measured until then.")
        raise Exit(128 + signals[0])
    if bad := [row for row in result.results if "detail" in row]:
        first = f"{bad[0]['problem']}, {bad[0]['detail']}"
        raise InputError(f"{len(bad)} problems gave no right result; the first is {first}")


@contextmanager
def _interruptible() -> Iterator[list[int]]:
    """Lists the signals that arrive. Only the first interrupts, since `timeout` sends two."""
    received: list[int] = []

    def interrupt(number: int, _frame: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise KeyboardInterrupt

    before = {each: signal.signal(each, interrupt) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _print(report: dict[str, Any]) -> None:
    results.print(bench_scope(report), *bench_remarks(report), sep="\n")
    print_figures("Against torch", _COLUMNS, {"all": report})
    if "peers" in report:
        columns = ["peer", "compared", "failed", "picks over peer", "worst", "peer over torch"]
        columns += ["peer's roofline", "picks' roofline", "median tuning", "all tuning"]
        print_table("Beside the peers", columns, map(_peer_row, report["peers"].items()))
        results.print(*peer_remarks(report), sep="\n")
    print_groups(_COLUMNS, report)
    timed = [row for row in report["results"] if "speedup" in row]
    worst = sorted(timed, key=lambda row: row["speedup"])[:_WORST_LISTED]
    keys = ("problem", "instance", "time_us", "torch_us", "speedup")
    header = ["problem", "picked", "µs", "torch µs", "speed-up"]
    print_table("Worst problems", header, ([row[name] for name in keys] for row in worst))


def _peer_row(peer: tuple[str, dict[str, Any]]) -> list[str]:
    name, figures = peer
    if "missing" in figures:
        return [name, "missing"]
    row = [name, f"{figures['compared']:,}", f"{figures['problems'] - figures['ok']:,}"]
    if ahead := figures.get("our_speedup"):
        speeds = ahead["geomean"], ahead["min"], figures["speedup"]["geomean"]
        shares = figures.get("roofline"), figures.get("our_roofline")
        row += [f"{each:.3f}x" for each in speeds]
        row += [f"{each:.1%}" if each else "" for each in shares]
        row += [f"{figures['tuning_s'][figure]:,.4f} s" for figure in ("median", "total")]
    return row
