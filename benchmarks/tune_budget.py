"""How long a whole tuning run takes against its budget, where replay sleeps for the stored time.

    python benchmarks/tune_budget.py [DATASET] [--minutes T]

The problems are those of guided_replay.py. Nothing is compiled, and nothing is left installed.
With no DATASET, the current selector is the shipped one, which was trained on the replayed shapes.
"""

import argparse
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from guided_replay import AUDIT_SHARE, datasets

from gemmpick.collect.replay import ReplaySource
from gemmpick.experiments.tracking import promotion
from gemmpick.experiments.tracking.registry import Registry, open_store
from gemmpick.models.split import Split
from gemmpick.tune import candidate, tuning
from gemmpick.tune.budget import Budget
from gemmpick.tune.sweep_store import InstanceSpace


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", nargs="?", type=Path)
    parser.add_argument("--minutes", type=float, default=1)
    options = parser.parse_args()

    began = time.monotonic() - time.process_time()  # the imports count too
    known, replayed = datasets(options.dataset)
    marks = Split(share=AUDIT_SHARE).held_out(replayed.problems)
    audit = [problem for problem, mark in zip(replayed.problems, marks, strict=True) if mark]
    space = InstanceSpace(list(replayed.instances.values()), replayed.family_digests())
    budget = Budget(began, 60 * options.minutes)
    request = tuning.TuneRequest({}, audit, replayed.problems, space, known, budget)
    with TemporaryDirectory() as home:
        os.environ["XDG_DATA_HOME"] = home
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        registry = Registry(open_store(None), replayed.gpu)
        measured = tuning.measure(ReplaySource(replayed, pace=1), request, print)
        report = promotion.promote(candidate.candidate(measured, request), registry)
    print(f"{time.monotonic() - began:.1f} s of {budget.seconds:g}")
    print(f"{report['problems']} audit problems, {len(measured.guided)} guided")
    for name, found in ({"new": report} | report["rivals"]).items():
        print(
            f"{name:8} mean {found['efficiency']['mean']:.4f}, p10 {found['efficiency']['p10']:.4f}"
        )


if __name__ == "__main__":
    main()
