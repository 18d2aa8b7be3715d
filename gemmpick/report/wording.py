"""The words that the terminal and the page share."""

from collections.abc import Mapping
from typing import Any

METHODS = {
    "selector": "selector",
    "without_gpu": "selector, not told torch's kernel",
    "vendor": "always the vendor",
    "best_single": "best single instance",
    "hindsight": "best single instance, in hindsight",
    "nearest_neighbour": "nearest tuned neighbour",
    "xgboost": "the model alone",
}
_SCORED_ON = {
    "held_out": "held-out problems, on whose shapes the selector was not trained",
    "training": "training problems: none was held out, so these figures are optimistic",
    "all": "problems",
}
_FAILURES = {
    "infeasible": "could not run",
    "wrong": "was wrong on",
    "crashed": "crashed on",
    "timed_out": "timed out on",
}
_INCOMPARABLE = {
    "preshuffled": "with a preshuffled weight, where torch's time includes copying it back. "
    "`gemmpick bench` compares those with torch on a plain weight.",
    "padded": "whose M is not a multiple of 4, where torch's time includes padding A.",
}


def evaluation_scope(report: Mapping[str, Any]) -> list[str]:
    """What an evaluation scored, and what it could not."""
    lines = [f"Scored {report['problems']:,} {_SCORED_ON[report['scored_on']]}."]
    if count := report["unscored"]:
        lines.append(f"Left out {count:,} more, on which no instance that it ranks was timed.")
    if count := report.get("trained_on"):
        lines.append(f"Left out {count:,} more, on whose timings the selector was trained.")
    if share := report["first_choice_untimed"]:
        lines.append(
            f"The first choice was not timed for {share:.1%}; the next that was timed is scored."
        )
    if share := report["first_choice_failed"]:
        lines.append(
            f"The first choice failed, was wrong, or is outside its bounds for {share:.1%}."
        )
    return lines + incomparable_remarks(report)


def comparison_scope(report: Mapping[str, Any]) -> list[str]:
    lines = [f"{role.upper()}: {' '.join(evaluation_scope(report[role]))}" for role in "ab"]
    if count := report["left_out"]:
        lines.append(f"In all, {count:,} are left out because A or B may have learnt from them.")
    return lines


def comparison_outcome(report: Mapping[str, Any]) -> str:
    error = report["standard_error"]["difference"]
    return (
        f"{report['changed']:,} of {report['a']['problems']:,} picks changed. "
        f"B's mean efficiency minus A's is {report['difference']:+.4f}"
        + ("." if error is None else f", with a standard error of {error:.4f}.")
    )


def incomparable_remarks(summary: Mapping[str, Any]) -> list[str]:
    return [
        f"Speed-ups leave out the {summary[name]:,} {cause}"
        for name, cause in _INCOMPARABLE.items()
        if summary.get(name)
    ]


def bench_scope(report: Mapping[str, Any]) -> str:
    whole = f", sampled from {report['sampled_from']:,}," if "sampled_from" in report else ""
    return (
        f"{report['problems']:,} problems{whole} on {report['gpu']}: {report['wrong']} wrong, "
        f"{report['failed']} failed, {report['unmeasured']} not measured."
    )


def bench_remarks(report: Mapping[str, Any]) -> list[str]:
    lines = []
    if report.get("partial"):
        lines.append(
            "These figures are partial: the run was interrupted. Similar problems run together, "
            "so those measured are not a fair sample."
        )
    if count := report.get("retimed"):
        first = report["first_efficiency"]
        lines.append(
            f"Efficiency is from a second timing for {count:,} of them, where the pick was over 5% "
            f"slower than tuned. The first gave a mean of {first['mean']:.3f}, "
            f"p10 {first['p10']:.3f} and p1 {first['p1']:.3f}."
        )
    if count := sum("stays_plain" in row for row in report["results"]):
        lines.append(
            f"{count:,} ask for a preshuffled weight that `preshuffle` would leave plain with this "
            "selector, so they ran on a plain one."
        )
    if gain := report.get("preshuffle"):
        lines.append(
            f"For the {gain['problems']:,} with a preshuffled weight, torch and the peers ran on a "
            f"plain one. The picks are {gain['geomean']:.3f}x as fast as those for a plain weight, "
            f"from {gain['min']:.3f}x to {gain['max']:.3f}x."
        )
    return lines


def peer_remarks(report: Mapping[str, Any]) -> list[str]:
    """The notes under the table of peers."""
    lines = []
    if roofline := report.get("roofline"):
        rates = ", ".join(f"{rate:,.0f} for {name}" for name, rate in roofline["tflops"].items())
        lines.append(f"Measured roofline: {roofline['bandwidth_gbs']:,.0f} GB/s; TFLOPS: {rates}.")
    for name, figures in report.get("peers", {}).items():
        if "missing" in figures:
            lines.append(f"{name} is missing: {figures['missing']}")
        if ahead := figures.get("ahead"):
            alone = figures["compared"] - ahead["problems"]
            lines.append(
                f"{name} worked ahead on {ahead['problems']:,} problems, several at once, and took "
                f"a median of {ahead['median_s']:.1f} s on those. Its tuning times above are "
                + (f"of the {alone:,} that it tuned alone." if alone else "only a rough guide.")
            )
        for outcome, words in _FAILURES.items():
            if count := figures.get(outcome):
                cells = ((row["problem"], each) for row, each in _cells(report, name))
                problem, first = next(pair for pair in cells if pair[1]["outcome"] == outcome)
                why = f": {first['detail']}" if first["detail"] else ""
                total = figures["problems"]
                lines.append(f"{name} {words} {count:,} of {total:,}, such as {problem}{why}")
    timed = [each for _, each in _cells(report, "tunableop") if each["outcome"] == "ok"]
    kernels = {name for each in timed for name in each["candidates"][0]["config"]["kernels"]}
    if timed and kernels <= {"Default"}:
        lines.append("tunableop chose torch's default call every time, so it repeats torch's row.")
    return lines


def _cells(report: Mapping[str, Any], name: str) -> list[tuple[Any, Any]]:
    return [(row, row["peers"][name]) for row in report["results"] if name in row.get("peers", ())]
