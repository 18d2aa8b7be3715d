"""Rebuilds the shipped dense selectors but the H100's from the bundled timings, with no GPU.

    python tools/card_selectors.py

The H100's model has learnt from both cards, so rebuild that selector first. The H200's is the same
model with that card's rates and winners. The one for fewer SMs is the H200's with more trees, which
learn from parts of that card.
"""

from dataclasses import replace
from pathlib import Path

import xgboost

from gemmpick.dataset import BUNDLED, BUNDLED_OTHER_CARD, Dataset, load
from gemmpick.models.fitting import with_model, with_trusted_winners
from gemmpick.models.regressor import Regressor, features_on
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.split import Split
from gemmpick.models.timings import CardTimings, Timings
from gemmpick.models.transfer import AdaptedRegressor
from gemmpick.selector.cards import H100
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.installed import SHIPPED_FOLDER
from gemmpick.tune import user_selectors

TRAINING_SMS = 120, 104, 88, 64  # the first is the selector's: it lends to 114 SMs, and not to 78


def for_h200() -> SelectorFile:
    h100, dataset = user_selectors.shipped(H100), load([BUNDLED_OTHER_CARD])
    [model], gpu, timings = h100.models, dataset.gpu, _on_columns_of(h100, dataset)
    features = features_on(gpu, timings, TrainingSettings(**h100.about["settings"]))
    model = replace(model, card=gpu.name, features=features)
    regressor = Regressor(model, xgboost.Booster(), timings.instances, gpu)
    training = _training_part(h100, timings)
    file = with_trusted_winners(with_model(regressor, timings, gpu), regressor, training)
    return file._replace(about=_about(h100, dataset, training, []))


def for_fewer_sms() -> SelectorFile:
    """The network stays as it is, since so few timings would make it worse."""
    whole = load([BUNDLED_OTHER_CARD])
    h200 = user_selectors.shipped(whole.gpu)
    own, *others = (load([BUNDLED.with_name(f"{sms}sm.parquet")]) for sms in TRAINING_SMS)
    (training, gpu), *other_sms = (
        CardTimings(_training_part(h200, _on_columns_of(h200, x)), x.gpu) for x in (own, *others)
    )
    prior = Regressor(h200.models[0], xgboost.Booster(), training.instances, gpu)
    regressor = AdaptedRegressor.of(prior, training, most_steps=0, other_sms=other_sms)
    # The whole card's timings show what can run. Its winners are those of more SMs.
    file = with_model(regressor, _on_columns_of(h200, whole), gpu)
    file = with_trusted_winners(file, regressor, training)
    return file._replace(about=_about(h200, own, training, others))


def _on_columns_of(lender: SelectorFile, dataset: Dataset) -> Timings:
    named = {instance.name: instance for instance in lender.instances}
    columns = [named[name] for name in lender.models[0].instances]
    return Timings.of(dataset).with_columns(columns).usable()


def _training_part(lender: SelectorFile, timings: Timings) -> Timings:
    return timings.where(~Split(**lender.about["split"]).held_out(timings.problems))


def _about(lender: SelectorFile, own: Dataset, training: Timings, more: list[Dataset]) -> dict:
    learnt = [lender.about["dataset"], *lender.about["other_cards"], *map(Dataset.digest, more)]
    return lender.about | {
        "dataset": own.digest(),
        "other_cards": [each for each in learnt if each != own.digest()],
        "versions": own.versions,
        "family_digests": lender.about["family_digests"] | own.family_digests(),
        "training_problems": len(training.problems),
    }


def main() -> None:
    for name, build in (("h200", for_h200), (f"{TRAINING_SMS[0]}sm", for_fewer_sms)):
        user_selectors.write(build(), Path(SHIPPED_FOLDER, f"{name}.json"))


if __name__ == "__main__":
    main()
