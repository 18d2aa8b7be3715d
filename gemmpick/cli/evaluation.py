"""Printing an evaluation."""

from collections.abc import Mapping
from typing import Any

from gemmpick.cli.output import print_table, results
from gemmpick.report.wording import METHODS, scope

_EFFICIENCY = ("mean", "p10", "p1", "min")
_FEW_PROBLEMS = 100
_PICKERS = {
    "selector": "selector",
    "nearest": "copying the nearest shape",
    "tree": "a decision tree",
}


def print_evaluation(report: Mapping[str, Any]) -> None:
    if report.get("winners_only"):
        _print_hit_rates(report)
        return
    results.print("\n".join(scope(report)))
    if report["problems"] < _FEW_PROBLEMS:
        results.print(f"Caution: percentiles of under {_FEW_PROBLEMS} problems are not reliable.")
    if error := report.get("prediction_error"):
        results.print(
            f"The predicted time of the pick is off by {error['median']:.1%} at the median, "
            f"and {error['p90']:.1%} at p90."
        )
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


def _print_hit_rates(report: Mapping[str, Any]) -> None:
    results.print(
        "The table lists only winners, so it cannot say how much a miss loses.\n"
        f"The selector returns {report['listed_returned']:,} of the {report['listed']:,} listed."
    )
    which = "held-out problems, as if unlisted" if report["scored_on"] == "held_out" else "problems"
    rows = ((_PICKERS[name], f"{rate:.1%}") for name, rate in report["hit_rate"].items())
    print_table(f"Hit rate on {report['problems']:,} {which}", ("", "winner picked"), rows)
    if report["method"] in _PICKERS:
        results.print(f"\nOn other shapes the selector picks by {_PICKERS[report['method']]}.")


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
