"""What `tune --workload` finds with each length of shortlist, on the H200's audit set.

    python benchmarks/shortlist_replay.py

A winner is chosen on one stored timing and scored on the other, where there are two.
"""

import numpy as np

from gemmpick.collect.choosing import Chooser
from gemmpick.dataset import BUNDLED, load
from gemmpick.models.evaluation import scored_part
from gemmpick.models.scoring import Scores
from gemmpick.models.timings import columns_in
from gemmpick.tune import user_selectors
from gemmpick.tune.shortlists import FIRST, WIDER, shortlist


def main() -> None:
    dataset = load([BUNDLED.with_name("h200_audit.parquet")])
    file = user_selectors.serving(dataset.gpu)
    timings = scored_part(dataset, file, held_out_only=False).scored
    chooser = Chooser(timings.instances, dataset.gpu)
    found = {"the pick": Scores.of_selector(timings, file)}
    for count in (FIRST, WIDER):
        is_timed = np.zeros(len(timings.time_us), bool)
        for at, problem in enumerate(timings.problems):
            columns = columns_in(timings.instances, shortlist(chooser, problem, count).instances)
            rows = timings.row_of(at, columns)
            is_timed[rows[rows >= 0]] = True
        costs = np.where(is_timed, timings.time_us, np.inf)
        found[f"the first {count}"] = Scores.of(timings, costs)
    for name, scores in found.items():
        figures = scores.summary()["efficiency"].items()
        print(
            f"{name:14} {len(scores)} problems", *(f"{key} {value:.4f}" for key, value in figures)
        )


if __name__ == "__main__":
    main()
