"""Printing an evaluation."""

from collections.abc import Mapping
from typing import Any

from gemmpick.cli.output import print_figures, print_groups, print_table, results
from gemmpick.report.wording import METHODS, evaluation_scope

COLUMNS = {
    "problems": ("problems", "{:,}"),
    **{name: (f"efficiency.{name}", "{:.3f}") for name in ("mean", "p10", "p1", "min")},
    "speed-up": ("speedup.geomean", "{:.3f}x"),
    "tuned": ("speedup.tuned_geomean", "{:.3f}x"),
    ">5% slower": ("speedup.share_slower", "{:.1%}"),
}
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
    results.print("\n".join(evaluation_scope(report)))
    if report["problems"] < _FEW_PROBLEMS:
        results.print(f"Caution: percentiles of under {_FEW_PROBLEMS} problems are not reliable.")
    if error := report.get("prediction_error"):
        results.print(
            f"The predicted time of the pick is off by {error['median']:.1%} at the median, "
            f"and {error['p90']:.1%} at p90."
        )
    others = {METHODS[name]: found for name, found in report.get("baselines", {}).items()}
    print_figures("Efficiency: tuned time over picked time", COLUMNS, {"selector": report} | others)
    print_groups(COLUMNS, report)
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


def _worst_row(worst: Mapping[str, Any]) -> list[str]:
    row = [worst["problem"], f"{worst['efficiency']:.3f}"]
    for role in ("picked", "tuned"):
        row += [worst[role], f"{worst[f'{role}_us']:.1f}"]
    return row
