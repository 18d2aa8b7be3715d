"""One training run: hold shapes out, fit, and score the selector file beside the baselines."""

import warnings
from itertools import islice
from typing import NamedTuple

from gemmpick.dataset import Dataset
from gemmpick.experiments.baselines import score_baselines
from gemmpick.experiments.evaluation import Report, report
from gemmpick.experiments.scoring import Scores
from gemmpick.experiments.search import Trial, search, settings_near
from gemmpick.experiments.typical import typical_problems
from gemmpick.models.fitting import fit
from gemmpick.models.regressor import Regressor
from gemmpick.models.settings import Settings
from gemmpick.models.split import FEWEST_SHAPES, Split
from gemmpick.models.timings import Timings
from gemmpick.problem import Gpu, InputError
from gemmpick.selector.file import SelectorFile

# Tables have gaps and single timings, and cross-validate better with less greedy splits.
_TABLE_LOOKAHEAD = 4
_TABLE_MARGIN = 0.005  # the wider default was chosen on collected timings


class Trained(NamedTuple):
    file: SelectorFile
    regressor: Regressor
    scores: dict[str, Scores]  # of "selector" and each baseline
    report: Report
    trials: list[Trial]


def train(dataset: Dataset, gpu: Gpu, split: Split, settings: Settings, tries: int = 0) -> Trained:
    """With `tries`, the best of that many settings is used, of which `settings` is the first."""
    whole = Timings.of(dataset)
    _check_fit(whole, gpu)
    usable = whole.usable()
    suited = split.suited_to(usable.problems)
    if split.share and not suited.share:
        warnings.warn(
            f"with fewer than {FEWEST_SHAPES} distinct shapes, none is held out", stacklevel=2
        )
    held_out = suited.held_out(usable.problems)
    training = usable.where(~held_out)
    test = usable.where(held_out) if suited.share else training

    if not dataset.gpu:
        lookahead = _TABLE_LOOKAHEAD * settings.lookahead
        settings = settings._replace(lookahead=lookahead, vendor_margin=_TABLE_MARGIN)
    # The sampler knows nothing of where foreign timings came from.
    typical = typical_problems(training, suited, settings) if dataset.gpu else []
    tried = islice(settings_near(settings), tries)
    trials = search(training, typical, gpu, split, tried) if tries else []
    if trials:
        settings = max(trials, key=lambda trial: trial.validation["efficiency"]["mean"]).settings
    file, regressor = fit(training, whole, gpu, settings, typical)
    about = {
        "dataset": dataset.digest(),
        "split": suited._asdict(),
        "settings": settings._asdict(),
        "training_problems": len(training.problems),
        "versions": dataset.versions,
        "method": dataset.method,
        "family_digests": dataset.family_digests(),
    }
    # What is scored is what a user would load.
    file = SelectorFile.from_json(file._replace(about=about).to_json())
    scores = Scores.of_selector(test, file)
    baselines = score_baselines(training, test, regressor)
    found = report(scores, len(test.problems), "held_out" if suited.share else "training") | {
        "baselines": {name: baseline.summary() for name, baseline in baselines.items()},
        "training_problems": len(training.problems),
        "instances": len(whole.instances),
        "portfolio": len(file.instances),
    }
    if trials:
        found["search"] = [
            {"settings": own._asdict(), "validation": validation, "chosen": own is settings}
            for own, validation in trials
        ]
    return Trained(file, regressor, {"selector": scores} | baselines, found, trials)


def _check_fit(timings: Timings, gpu: Gpu) -> None:
    for instance, ran in zip(timings.instances, timings.timed.sum(axis=0), strict=True):
        if ran and not instance.legality.fits(gpu):
            raise InputError(
                f"{instance.name!r} was timed, yet needs more shared memory or a later compute "
                f"capability than {gpu.name} is said to have: check the card's description"
            )
