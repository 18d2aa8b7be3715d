"""What the bundled H200 timings add to the H100's selector, by cross-validation. Needs no GPU.

    python benchmarks/transfer.py

They hold only some instances of each problem, so efficiency is against the best of those.
"""

import math
from dataclasses import replace

import numpy as np

from gemmpick.dataset import BUNDLED, load
from gemmpick.models.checked_forms import checked_forms
from gemmpick.models.fitting import with_model
from gemmpick.models.scoring import Scores
from gemmpick.models.timings import Timings
from gemmpick.models.transfer import AdaptedRegressor, on_columns
from gemmpick.tune import user_selectors
from gemmpick.tune.guidance import with_rates_of
from tools.h200_selector import shipped_prior, timings_for

FOLDS = 3


def main() -> None:
    prior, known = shipped_prior(), load([BUNDLED])
    new = timings_for(prior, "h200.parquet")
    prior = replace(prior, gpu=with_rates_of(prior.gpu, new.gpu))
    whole = on_columns(Timings.of(new, checked_forms(known)), prior.instances).usable()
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
