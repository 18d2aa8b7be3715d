"""One training run: hold shapes out, fit, and score the selector file beside the baselines."""

import warnings
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.dataset import Dataset
from gemmpick.models.baselines import score_baselines
from gemmpick.models.evaluation import (
    Report,
    comparable,
    prediction_error,
    report,
    score_without_gpu,
)
from gemmpick.models.fitting import fit
from gemmpick.models.other_cards import with_other_cards, without_held_out
from gemmpick.models.regressor import Regressor
from gemmpick.models.scoring import Scores
from gemmpick.models.search import SearchTrial, search, settings_near
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.split import FEWEST_SHAPES, Split
from gemmpick.models.start import Start
from gemmpick.models.timings import Timings
from gemmpick.models.tree.typical import typical_problems
from gemmpick.models.winners import better_method, has_only_winners, hit_report, learnt
from gemmpick.selector.file import SelectorFile

# Tables have gaps and single timings, and cross-validate better with less greedy splits.
_TABLE_LOOKAHEAD = 4


class Trained(NamedTuple):
    file: SelectorFile
    regressor: Regressor | None  # None for a table of winners
    scores: dict[str, Scores]  # of "selector" and each baseline
    report: Report
    trials: list[SearchTrial]


def train(
    dataset: Dataset,
    gpu: Gpu,
    split: Split,
    settings: TrainingSettings,
    tries: int = 0,
    other_cards: Sequence[Dataset] = (),
    earlier: SelectorFile | None = None,
) -> Trained:
    """With `tries`, that many settings are tried, first `settings`, and the best is used.

    `earlier` is a selector to continue from.
    """
    whole, others = with_other_cards(dataset, other_cards)
    _check_card_fits(whole, gpu)
    usable = whole.usable()
    suited = split.suited_to(usable.problems)
    if split.share and not suited.share:
        warnings.warn(
            f"with fewer than {FEWEST_SHAPES} distinct shapes, none is held out", stacklevel=2
        )
    about = {
        "dataset": dataset.digest(),
        "split": suited._asdict(),
        "versions": dataset.versions,
        "method": dataset.method,
        "family_digests": dataset.family_digests(),
    }
    if other_cards:
        about["other_cards"] = [each.digest() for each in other_cards]
    if has_only_winners(dataset, whole):
        if earlier:
            raise InputError("--from needs several timings of a problem, not only winners")
        return _from_winners(usable, gpu, suited, settings, about)
    if start := earlier and Start.of(earlier, whole.problems, suited):
        about["start"] = start.about(whole.problems)
    scorable = comparable(dataset, usable)
    held_out = suited.held_out(usable.problems) & scorable
    training, others = usable.where(~held_out), without_held_out(others, suited)
    test = usable.where(held_out if held_out.any() else scorable)

    if not dataset.gpu:
        settings = settings._replace(lookahead=_TABLE_LOOKAHEAD * settings.lookahead)
    # The sampler knows nothing of where foreign timings came from.
    is_sampled = dataset.gpu and settings.compact
    typical = typical_problems(training, suited, settings) if is_sampled else []
    tried = islice(settings_near(settings), tries)
    trials = search(training, typical, gpu, split, tried, others) if tries else []
    if trials:
        settings = max(trials, key=lambda trial: trial.validation["efficiency"]["mean"]).settings
    file, regressor = fit(training, whole, gpu, settings, typical, others, start)
    file = _as_loaded(file, about, settings, training)
    scores = Scores.of_selector(test, test.as_if_unseen(file) if held_out.any() else file)
    baselines = score_without_gpu(test, file) | score_baselines(training, test, regressor)
    found = report(scores, len(test.problems), "held_out" if held_out.any() else "training") | {
        **prediction_error(scores, file),
        "baselines": {name: baseline.summary() for name, baseline in baselines.items()},
        **_sizes(training, file),
    }
    if trials:
        found["search"] = [
            {"settings": own._asdict(), "validation": validation, "chosen": own is settings}
            for own, validation in trials
        ]
    return Trained(file, regressor, {"selector": scores} | baselines, found, trials)


def _from_winners(
    listed: Timings, gpu: Gpu, split: Split, settings: TrainingSettings, about: dict[str, Any]
) -> Trained:
    """The selector returns every listed winner, the held-out ones too."""
    if settings.compact:
        raise InputError("--compact would lose the listed winners, and the table has nothing else")
    held_out = split.held_out(listed.problems)
    training = listed.where(~held_out)
    files = learnt(training, gpu, settings)
    file = files[better_method(training, gpu, split, settings)]._replace(measured=listed.winners)
    file = _as_loaded(file, about, settings, training)
    scored = (listed.where(held_out), "held_out") if split.share else (listed, "training")
    found = hit_report(file, listed, *scored, files) | _sizes(training, file)
    return Trained(file, None, {}, found, [])


def _as_loaded(
    file: SelectorFile, about: dict[str, Any], settings: TrainingSettings, training: Timings
) -> SelectorFile:
    """The file after a trip through JSON, so that what is scored is what a user would load."""
    about = about | {"settings": settings._asdict(), "training_problems": len(training.problems)}
    return SelectorFile.from_json(file._replace(about=about).to_json())


def _sizes(training: Timings, file: SelectorFile) -> Report:
    return {
        "training_problems": len(training.problems),
        "instances": len(training.instances),
        "portfolio": sum(each.legality.kinds != () for each in file.instances),
    }


def _check_card_fits(timings: Timings, gpu: Gpu) -> None:
    for instance, ran in zip(timings.instances, timings.timed_by_instance, strict=True):
        if ran and not instance.legality.fits(gpu):
            raise InputError(
                f"{instance.name!r} was timed, yet needs more shared memory or a later compute "
                f"capability than {gpu.name} is said to have: check the card's description"
            )
