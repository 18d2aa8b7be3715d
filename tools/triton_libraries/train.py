"""Trains the model that orders untimed configs, logs it to MLflow, and prints its scores.

    python -m tools.triton_libraries.train > benchmarks/results/autotune_model.json

Each score is on kernels that its model was not trained on. The model that is written has all.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gemmpick import dataset
from gemmpick.autotuning.choice import SHORTLIST
from gemmpick.autotuning.untimed import model, training
from gemmpick.autotuning.untimed.training import Costs, TimedCall
from gemmpick.experiments.tracking.tracker import Tracker
from gemmpick.files import replacing
from tools.triton_libraries import fixed_rule
from tools.triton_libraries.held_out import HELD_OUT_KERNELS

BUNDLED = dataset.BUNDLED.parent / "triton_kernels" / "h200.parquet"


def scores(calls: Sequence[TimedCall], costs: Costs) -> dict[str, Any]:
    orders: dict[str, Costs] = {
        "listed_order": lambda call: call.places,
        "fixed_rule": lambda call: fixed_rule.costs_of(call.configs),
        "model": costs,
    }
    longer = [call for call in calls if len(call.times) > SHORTLIST]
    kernels = {(call.key["module"], call.key["kernel"]) for call in calls}
    return {"kernels": len(kernels), "calls": len(calls), "longer_calls": len(longer)} | {
        name: {
            "first": round(training.share_of_best(calls, own, 1), 4),
            "shortlist_of_longer": round(training.share_of_best(longer, own, SHORTLIST), 4),
        }
        for name, own in orders.items()
    }


def report_on(calls: Sequence[TimedCall]) -> dict[str, Any]:
    by_kernel = training.held_out_costs(calls, training.fold_of)
    by_library = training.held_out_costs(calls, lambda call: call.key["library"])
    libraries = {
        library: scores([call for call in calls if call.key["library"] == library], by_library)
        for library in sorted({str(call.key["library"]) for call in calls})
    }
    return {"held_out_kernels": scores(calls, by_kernel), "held_out_library": libraries}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, nargs="?", default=BUNDLED)
    parser.add_argument("--out", type=Path, default=model.SHIPPED)
    parser.add_argument("--tracking-uri")
    options = parser.parse_args(arguments)
    tracker, timings = Tracker(options.tracking_uri), dataset.load([options.dataset])
    calls = training.calls_in(timings)
    if seen := sorted(HELD_OUT_KERNELS & {call.key["kernel"] for call in calls}):
        parser.error(f"{seen[0]} is a kernel of the benchmark, and must not be trained on")
    card = timings.gpu and timings.gpu.name
    about = {"card": card, "dataset": timings.digest(), "versions": timings.versions}
    with replacing(options.out) as draft:
        draft.write_text(training.fit(calls)._replace(about=about).to_json())
    report = report_on(calls)
    params = about | {"settings": training.SETTINGS._asdict()}
    tracker.log_file(f"{card}, untimed Triton configs", options.out, params, report)
    print(json.dumps(about | report, indent=1))


if __name__ == "__main__":
    main()
