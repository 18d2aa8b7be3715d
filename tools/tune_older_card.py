"""Runs `tune` on the kernels that an A100 or an L40S would get, on a Hopper card. Prints JSON.

    XDG_DATA_HOME=$(mktemp -d) python tools/tune_older_card.py A100

The times are Hopper's, and say nothing of how fast the older card is. torch runs Hopper's own
kernels and wins most problems, so the picks are also scored among the older card's kernels alone.
"""

import argparse
import json
from pathlib import Path
from unittest import mock

from older_card import CARDS, OlderCard

from gemmpick import experiments
from gemmpick.collect import opening
from gemmpick.collect.live import LiveSource
from gemmpick.core.instance import VENDOR
from gemmpick.dataset import Dataset, Outcome, load
from gemmpick.experiments.tracking.registry import Registry, open_store
from gemmpick.models.scoring import Scores
from gemmpick.models.timings import Timings
from gemmpick.selector.file import SelectorFile
from gemmpick.tune.candidate import without


def among_own_kernels(audit: Dataset, file: SelectorFile) -> dict:
    timings = Timings.of(audit.where((audit.rows["instance"] != VENDOR.name).to_numpy())).usable()
    summary = Scores.of_selector(timings, without(file, [VENDOR.name])).summary()
    return {name: summary[name] for name in ("problems", "efficiency")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("card", choices=CARDS)
    parser.add_argument("--minutes", type=float, default=5)
    options = parser.parse_args()

    def open_source(ray: None, timeout: float) -> LiveSource:
        return LiveSource(timeout, OlderCard(options.card))

    with mock.patch.object(opening, "open_source", open_source):
        result = experiments.tune(minutes=options.minutes)
    report = result.as_dict()
    folder = Path(report.pop("timings"))
    audit, guided = (load([folder / f"{name}.parquet"]) for name in ("audit", "guided"))
    outcomes = [outcome for each in (audit, guided) for outcome in each.rows["outcome"]]
    figures = {name: report[name] for name in ("gpu", "promoted", "seconds", "problems")}
    figures |= {name: report[name] for name in ("efficiency", "speedup")}
    tuned = Registry(open_store(None), audit.gpu).selector(result.version)  # promoted or not
    figures["among_own_kernels"] = among_own_kernels(audit, tuned)
    figures["guided_problems"] = len(guided.problems)
    figures["outcomes"] = {each: outcomes.count(each) for each in Outcome}
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
