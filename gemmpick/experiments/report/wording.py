"""The words that the terminal and the page share."""

from collections.abc import Mapping
from typing import Any

METHODS = {
    "selector": "selector",
    "vendor": "always the vendor",
    "best_single": "best single instance",
    "hindsight": "best single instance, in hindsight",
    "nearest_neighbour": "nearest tuned neighbour",
    "xgboost": "XGBoost, undistilled",
}
_SCORED_ON = {
    "held_out": "held-out problems, on whose shapes the selector was not trained",
    "training": "training problems: none was held out, so these figures flatter the selector",
    "all": "problems",
}


def scope(report: Mapping[str, Any]) -> list[str]:
    """What an evaluation scored, and what it could not."""
    lines = [f"Scored {report['problems']:,} {_SCORED_ON[report['scored_on']]}."]
    if count := report["unscored"]:
        lines.append(f"Left out {count:,} more, on which no instance that it ranks was timed.")
    if share := report["first_choice_untimed"]:
        lines.append(
            f"The first choice was not timed for {share:.1%}; the next that was timed is scored."
        )
    if share := report["first_choice_failed"]:
        lines.append(f"The first choice is recorded as failed or wrong for {share:.1%}.")
    return lines


def bench_scope(report: Mapping[str, Any]) -> str:
    return (
        f"{report['problems']:,} problems on {report['gpu']}: {report['wrong']} wrong, "
        f"{report['failed']} failed, {report['unmeasured']} not measured."
    )
