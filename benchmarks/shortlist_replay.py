"""What `tune --workload` finds with each length of shortlist, on the held-out bundled problems.

    python benchmarks/shortlist_replay.py

A winner is chosen on one stored timing and scored on the other, where there are two.
"""

import numpy as np

from gemmpick.dataset import BUNDLED, load
from gemmpick.models.evaluation import scored_part
from gemmpick.models.scoring import Scores
from gemmpick.tune import user_selectors
from gemmpick.tune.shortlists import FIRST, WIDER, Shortlists


def main() -> None:
    dataset = load([BUNDLED])
    file = user_selectors.serving(dataset.gpu)
    timings = scored_part(dataset, file, held_out_only=True).scored
    shortlists = Shortlists(dataset.gpu, timings.instances)
    found = {"the pick": Scores.of_selector(timings, file)}
    for count in (FIRST, WIDER):
        asked = (set(shortlists.job(each, count).instances) for each in timings.problems)
        is_timed = np.array([[each in job for each in timings.instances] for job in asked])
        found[f"the first {count}"] = Scores.of(
            timings, np.where(is_timed, timings.time_us, np.inf)
        )
    for name, scores in found.items():
        figures = scores.summary()["efficiency"].items()
        print(
            f"{name:14} {len(scores)} problems", *(f"{key} {value:.4f}" for key, value in figures)
        )


if __name__ == "__main__":
    main()
