"""What the bundled H200 timings add to the H100's selector, by cross-validation. Needs no GPU.

    python benchmarks/transfer.py

They hold 5 to 12 instances of each problem, so efficiency is against the best of those.
"""

import math
import time

import numpy as np

from gemmpick.dataset import BUNDLED, Setup, load
from gemmpick.models.fitting import with_model
from gemmpick.models.scoring import Scores
from gemmpick.models.transfer import AdaptedRegressor
from gemmpick.tune import tuning, user_selectors
from gemmpick.tune.budget import Budget
from gemmpick.tune.sweep_store import InstanceSpace, timings_of

FOLDS = 3
A_DAY = 24 * 3600


def main() -> None:
    known, new = load([BUNDLED]), load([BUNDLED.with_name("h200.parquet")])
    space = InstanceSpace(list(known.instances.values()), {})
    setup = Setup(new.gpu, new.versions, new.method)
    whole = timings_of(list(new.sweeps()), setup, space.instances).usable()
    request = tuning.TuneRequest(
        {}, [], new.problems, space, known, Budget(time.monotonic(), A_DAY)
    )
    prior = tuning.prior_for(request, new.gpu)
    h100 = user_selectors.shipped(known.gpu)._replace(gpu=new.gpu)

    folds = np.random.default_rng(0).integers(FOLDS, size=len(whole.problems))
    borrowed, adapted = [], []
    for fold in range(FOLDS):
        training, scored = whole.where(folds != fold), whole.where(folds == fold)
        file = with_model(AdaptedRegressor.of(prior, training), training, new.gpu)
        borrowed += Scores.of_selector(scored, h100).efficiency.tolist()
        adapted += Scores.of_selector(scored, file).efficiency.tolist()
    for name, found in (("borrowed", borrowed), ("adapted", adapted)):
        print(f"{name:9} mean {np.mean(found):.4f}, p10 {np.quantile(found, 0.1):.4f}")
    gains = np.subtract(adapted, borrowed)
    error = gains.std() / math.sqrt(len(gains))
    print(f"A gain of {gains.mean():.4f} on {len(gains):,} problems; standard error {error:.4f}")


if __name__ == "__main__":
    main()
