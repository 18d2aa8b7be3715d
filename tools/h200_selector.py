"""Rebuilds the shipped H200 selector from the bundled timings, with no GPU.

    python tools/h200_selector.py

The H100's model has learnt from both cards, so rebuild that selector first. The H200's is the same
model with that card's rates and winners.
"""

from dataclasses import replace
from pathlib import Path

import xgboost

from gemmpick.dataset import BUNDLED_OTHER_CARD, load
from gemmpick.models.fitting import with_model, with_trusted_winners
from gemmpick.models.regressor import Regressor, features_on
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.split import Split
from gemmpick.models.timings import Timings
from gemmpick.selector.cards import H100
from gemmpick.selector.installed import SHIPPED_FOLDER
from gemmpick.tune import user_selectors


def main() -> None:
    h100, dataset = user_selectors.shipped(H100), load([BUNDLED_OTHER_CARD])
    [model], instances, gpu = h100.models, list(h100.instances), dataset.gpu
    timings = Timings.of(dataset).with_columns(instances).usable()
    features = features_on(gpu, timings, TrainingSettings(**h100.about["settings"]))
    model = replace(model, card=gpu.name, features=features)
    regressor = Regressor(model, xgboost.Booster(), instances, gpu)
    training = timings.where(~Split(**h100.about["split"]).held_out(timings.problems))
    file = with_trusted_winners(with_model(regressor, timings, gpu), regressor, training)
    about = {
        "dataset": dataset.digest(),
        "other_cards": [h100.about["dataset"]],
        "versions": dataset.versions,
        "family_digests": dataset.family_digests(),
        "training_problems": len(training.problems),
    }
    user_selectors.write(file._replace(about=h100.about | about), Path(SHIPPED_FOLDER, "h200.json"))


if __name__ == "__main__":
    main()
