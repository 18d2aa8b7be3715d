import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from gemmpick import experiments
from gemmpick.bench import peers as known_peers
from gemmpick.cli.options import OperationName, ReportPath
from gemmpick.cli.output import print_json, print_table, remarks, results
from gemmpick.cli.progress import shown
from gemmpick.core.errors import InputError
from gemmpick.kernels import DENSE
from gemmpick.report.wording import bench_remarks, bench_scope, peer_remarks

_PEERS_HELP = (
    f"{', '.join(known_peers.NAMES)} or all. `exhaustive` times our whole space. "
    f"{', '.join(known_peers.SLOW_TUNERS)} run on {known_peers.SLOW_SAMPLE} problems at most."
)
_LISTED = 10


def command(
    workload: Annotated[list[Path], Option(metavar="FILE", help="The problems to run.")],
    peers: Annotated[str, Option(metavar="NAME,...", help=_PEERS_HELP)] = "torch",
    sample: Annotated[
        int | None, Option(metavar="N", min=1, help="Run N of the problems, the same every time.")
    ] = None,
    selector: Annotated[
        Path | None, Option(metavar="FILE", help="In place of the one for this GPU.")
    ] = None,
    layout: Annotated[str, Option(help="Where a file does not say.")] = "rc",
    dtype: Annotated[str, Option(help="Where a file does not say.")] = "bfloat16",
    page_path: ReportPath = None,
    operation: OperationName = DENSE,
    as_json: Annotated[bool, Option("--json", help="Print every result as JSON.")] = False,
) -> None:
    """Time the picks against torch and the peers on this GPU, checking every result.

    Example: gemmpick bench --workload shapes.csv
    """
    run = partial(
        experiments.bench,
        workload,
        peers=peers,
        sample=sample,
        selector=selector,
        operation=operation,
        layout=layout,
        dtype=dtype,
        report=page_path,
    )
    with _interruptible() as signals:
        result = shown(run, print_json if as_json else _print)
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
    header = ["", "problems", "speed-up", "min", "max", ">5% slower", "left to torch"]
    header += ["efficiency", "p10", "p1"] if "efficiency" in report else []
    print_table("Against torch", header, _summary_rows({"all": report}))
    if "peers" in report:
        columns = ["peer", "compared", "failed", "picks over peer", "worst", "peer over torch"]
        columns += ["peer's roofline", "picks' roofline", "median tuning", "all tuning"]
        print_table("Beside the peers", columns, map(_peer_row, report["peers"].items()))
        results.print(*peer_remarks(report), sep="\n")
    for grouping, groups in report["by"].items():
        print_table(f"By {grouping.replace('_', ' ')}", header, _summary_rows(groups))
    timed = [row for row in report["results"] if "speedup" in row]
    worst = sorted(timed, key=lambda row: row["speedup"])[:_LISTED]
    keys = ("problem", "instance", "time_us", "torch_us", "speedup")
    header = ["problem", "picked", "µs", "torch µs", "speed-up"]
    print_table("Worst problems", header, ([row[name] for name in keys] for row in worst))


def _summary_rows(summaries: dict[str, Any]) -> list[list[str]]:
    rows = []
    for name, summary in summaries.items():
        row = [name, f"{summary['problems']:,}"]
        if speedup := summary.get("speedup"):
            row += [f"{speedup[figure]:.3f}x" for figure in ("geomean", "min", "max")]
            row += [f"{speedup['share_slower']:.1%}", f"{summary['share_vendor']:.0%}"]
        if efficiency := summary.get("efficiency"):
            row += [f"{efficiency[figure]:.3f}" for figure in ("mean", "p10", "p1")]
        rows.append(row)
    return rows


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
