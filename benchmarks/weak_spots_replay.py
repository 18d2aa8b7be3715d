"""Whether the problems that weak_spots.py chooses teach more than random ones, on stored timings.

    python benchmarks/weak_spots_replay.py [DATASET...] [--seeds N]

Of the training shapes, each seed scores on 40% and starts from 15%. Half as many again are then
chosen from the rest. Only timed problems can be chosen, so the longest shapes go untested.
"""

import argparse
from pathlib import Path

import numpy as np
from weak_spots import training_part, weak_spots

from gemmpick.dataset import BUNDLED, load
from gemmpick.experiments.scoring import Scores
from gemmpick.models.regressor import Regressor
from gemmpick.models.settings import Settings
from gemmpick.models.split import Split


def efficiencies(whole, gpu, seed):
    """Of the undistilled model on each validation problem, after each way of choosing."""
    scored = Split(share=0.4, seed=seed + 1).held_out(whole.problems)
    start = Split(share=0.55, seed=seed + 1).held_out(whole.problems) & ~scored
    validation, pool = whole.where(scored), whole.where(~scored & ~start).problems
    count = start.sum() // 2
    additions = {
        "random": {pool[at] for at in np.random.default_rng(seed).permutation(len(pool))[:count]},
        "weak spots": weak_spots(whole.where(start), gpu, pool, count, seed),
    }
    found = {}
    for name, added in additions.items():
        training = whole.where(start | [problem in added for problem in whole.problems])
        model = Regressor.fit(training, gpu, Settings(seed=seed))
        costs = model.log_times(validation.problems, range(len(whole.instances)))
        found[name] = Scores.of(validation, costs).efficiency
        print(f"seed {seed}, {start.sum()} + {count} {name}: {found[name].mean():.4f}", flush=True)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", type=Path, default=[BUNDLED])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    dataset = load(options.datasets)
    whole = training_part(dataset)
    runs = [efficiencies(whole, dataset.gpu, seed) for seed in range(options.seeds)]
    print(f"{'':12}   mean    p10     p1")
    for name in runs[0]:
        each = np.concatenate([run[name] for run in runs])
        print(f"{name:12}", *(f"{x:.4f}" for x in (each.mean(), *np.quantile(each, (0.1, 0.01)))))


if __name__ == "__main__":
    main()
