from pathlib import Path
from typing import Annotated, Any

from typer import Option

from gemmpick.cli.extras import require
from gemmpick.cli.output import print_json, print_table, remarks, results
from gemmpick.experiments.report import destination
from gemmpick.experiments.report.wording import bench_scope
from gemmpick.problem import Gpu, InputError, Instance, Problem

_PEERS = ("torch", "exhaustive")
_LISTED = 10


def command(
    workload: Annotated[list[Path], Option(metavar="FILE", help="The problems to run.")],
    peers: Annotated[
        str, Option(metavar="NAME,...", help="`exhaustive` times the whole space too.")
    ] = "torch",
    selector: Annotated[
        Path | None, Option(metavar="FILE", help="In place of the one for this GPU.")
    ] = None,
    layout: Annotated[str, Option(help="Where a file does not say.")] = "rc",
    dtype: Annotated[str, Option(help="Where a file does not say.")] = "bfloat16",
    page_path: Annotated[
        Path | None,
        Option("--report", metavar="FILE.html", help="Write a page of charts and tables too."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print every result as JSON.")] = False,
) -> None:
    """Time the picks against torch on this GPU, checking every result.

    Example: gemmpick bench --workload shapes.csv
    """
    names = [name.strip() for name in peers.split(",")]
    if unknown := [name for name in names if name not in _PEERS]:
        raise InputError(f"unknown peer {unknown[0]!r}: use {' or '.join(_PEERS)}")
    require("gpu")
    if page_path:
        destination.check(page_path, (*workload, selector))
    from gemmpick import selector as selectors
    from gemmpick.cli.progress import SweepProgress
    from gemmpick.cli.workload_files import load_workload
    from gemmpick.collect.live import LiveMeter
    from gemmpick.experiments.bench import bench

    counts = load_workload(workload, layout, dtype).counts
    choose = selectors.load(selector).pick if selector else selectors.pick
    picks: dict[Problem, Instance] = {}

    def pick(problem: Problem, gpu: Gpu) -> Instance:
        keywords: dict[str, Any] = problem._asdict() | problem.variant._asdict()
        keywords["out_dtype"] = problem.out_dtype
        del keywords["variant"]
        picks[problem] = choose(**keywords, gpu=gpu)
        return picks[problem]

    with LiveMeter() as meter, SweepProgress() as progress:
        report = bench(meter, counts, pick, "exhaustive" in names, progress.start, progress.advance)
    # The page comes first, since a closed pipe ends the printing and the command with it.
    try:
        if page_path:
            remarks.print(f"Writing {page_path} ...")
            from gemmpick.experiments.report import live, page

            sources = {"workload": ", ".join(path.name for path in workload)}
            sources |= {"selector": selector.name} if selector else {}
            page.write(live.of_bench(report, picks, meter.setup.gpu, sources), page_path)
    finally:
        (print_json if as_json else _print)(report)
    if bad := [row for row in report["results"] if "detail" in row]:
        first = f"{bad[0]['problem']}, {bad[0]['detail']}"
        raise SystemExit(f"error: {len(bad)} problems gave no right result; the first is {first}")


def _print(report: dict[str, Any]) -> None:
    results.print(bench_scope(report))
    header = ["", "problems", "speed-up", "min", "max", ">5% slower", "left to torch"]
    header += ["efficiency", "p10"] if "efficiency" in report else []
    print_table("Against torch", header, _summary_rows({"all": report}))
    for grouping, groups in report["by"].items():
        print_table(f"By {grouping.replace('_', ' ')}", header, _summary_rows(groups))
    timed = [row for row in report["results"] if "speedup" in row]
    worst = sorted(timed, key=lambda row: row["speedup"])[:_LISTED]
    columns = ("problem", "instance", "time_us", "torch_us", "speedup")
    header = ["problem", "picked", "µs", "torch µs", "speed-up"]
    print_table("Worst problems", header, ([row[name] for name in columns] for row in worst))


def _summary_rows(summaries: dict[str, Any]) -> list[list[str]]:
    rows = []
    for name, summary in summaries.items():
        row = [name, f"{summary['problems']:,}"]
        if speedup := summary.get("speedup"):
            row += [f"{speedup[figure]:.3f}x" for figure in ("geomean", "min", "max")]
            row += [f"{speedup['share_slower']:.1%}", f"{summary['share_vendor']:.0%}"]
        if efficiency := summary.get("efficiency"):
            row += [f"{efficiency[figure]:.3f}" for figure in ("mean", "p10")]
        rows.append(row)
    return rows
