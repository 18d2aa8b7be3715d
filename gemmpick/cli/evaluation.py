"""Printing an evaluation."""

from collections.abc import Mapping
from typing import Any

from gemmpick.cli.output import print_table, results
from gemmpick.experiments.report.wording import METHODS, scope

_EFFICIENCY = ("mean", "p10", "p1", "min")


def print_evaluation(report: Mapping[str, Any]) -> None:
    results.print("\n".join(scope(report)))
    others = {METHODS[name]: found for name, found in report.get("baselines", {}).items()}
    _print_summaries("Efficiency: tuned time over picked time", {"selector": report} | others)
    for grouping, groups in report["by"].items():
        _print_summaries(f"By {grouping.replace('_', ' ')}", groups)
    if report["worst"]:
        print_table(
            "Worst problems",
            ("problem", "efficiency", "picked", "µs", "tuned", "µs"),
            map(_worst_row, report["worst"]),
        )


def _print_summaries(title: str, summaries: Mapping[str, Mapping[str, Any]]) -> None:
    header = ["", "problems", *_EFFICIENCY]
    if any("speedup" in summary for summary in summaries.values()):
        header += ["speed-up", "tuned", ">5% slower"]
    print_table(title, header, (_summary_row(*named) for named in summaries.items()))


def _summary_row(name: str, summary: Mapping[str, Any]) -> list[str]:
    row = [name, f"{summary['problems']:,}"]
    row += [f"{summary['efficiency'][figure]:.3f}" for figure in _EFFICIENCY]
    if speedup := summary.get("speedup"):
        row += [f"{speedup[figure]:.3f}x" for figure in ("geomean", "tuned_geomean")]
        row.append(f"{speedup['share_slower']:.1%}")
    return row


def _worst_row(worst: Mapping[str, Any]) -> list[str]:
    row = [worst["problem"], f"{worst['efficiency']:.3f}"]
    for role in ("picked", "tuned"):
        row += [worst[role], f"{worst[f'{role}_us']:.1f}"]
    return row
