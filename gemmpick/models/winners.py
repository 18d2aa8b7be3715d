"""Tables that list only each problem's winner, such as TunableOp's results.

They do not say how much slower another instance is, so they give a hit rate and no efficiency.
"""

from typing import Any

import numpy as np

from gemmpick.core.gpu import Gpu
from gemmpick.core.operation import key_names
from gemmpick.dataset import Dataset
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.split import Split
from gemmpick.models.timings import Timings, legal_pairs
from gemmpick.models.tree.distillation import distil
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.picking import Selector

_MOST_PAIRS_OF_TREE = 50_000_000  # growing it takes several numbers for each


def has_only_winners(dataset: Dataset, timings: Timings) -> bool:
    """Most problems decide, since such a table may list a few twice."""
    return not dataset.gpu and timings.usable().has_one_instance.mean() > 0.5


def learnt(training: Timings, gpu: Gpu, settings: TrainingSettings) -> dict[str, SelectorFile]:
    """The two ways to pick for a problem that is not listed, each with the winners it learnt."""
    if _is_too_large_for_tree(training):
        return {"nearest": copying(training, gpu)}
    winners = training.winners
    losses = np.where(legal_pairs(training.problems, training.instances), 1.0, np.inf)
    losses[range(len(winners)), list(winners.values())] = 0
    tree = distil(training.problems, losses, training, gpu, settings)._replace(measured=winners)
    return {"nearest": copying(training, gpu), "tree": tree}


def _is_too_large_for_tree(timings: Timings) -> bool:
    return len(timings.problems) * len(timings.instances) > _MOST_PAIRS_OF_TREE


def copying(training: Timings, gpu: Gpu) -> SelectorFile:
    file = SelectorFile.plain(gpu, training.instances, range(len(training.instances)))
    return file._replace(measured=training.winners, nearest=True, keys=key_names(training.problems))


def better_method(training: Timings, gpu: Gpu, split: Split, settings: TrainingSettings) -> str:
    """Judged on validation shapes, so that the held-out ones only score."""
    inner = split.for_validation(training.problems)
    if not inner.share or _is_too_large_for_tree(training):
        return "nearest"
    held_out = inner.held_out(training.problems)
    files = learnt(training.where(~held_out), gpu, settings)
    return max(files, key=lambda method: hits(training.where(held_out), files[method]).mean())


def hits(timings: Timings, file: SelectorFile) -> np.ndarray:
    """Whether the pick is the listed winner, for each problem."""
    selector = Selector(file)
    return np.array(
        [
            [each.name for each in selector.ranking(problem, top=1)] == [timings.instances[at].name]
            for problem, at in timings.winners.items()
        ]
    )


def hit_report(
    file: SelectorFile,
    listed: Timings,
    scored: Timings,
    scored_on: str,
    others: dict[str, SelectorFile],
) -> dict[str, Any]:
    """Held-out problems are scored as if `file` did not list them. `others` must not."""
    unlisted = set(scored.problems if scored_on == "held_out" else ())
    rest = {problem: at for problem, at in file.measured.items() if problem not in unlisted}
    files = {"selector": file._replace(measured=rest), **others}
    if unlisted:
        files = {name: scored.as_if_unseen(each) for name, each in files.items()}
    return {
        "winners_only": True,
        "problems": len(scored.problems),
        "scored_on": scored_on,
        "listed": len(listed.problems),
        "listed_returned": int(hits(listed, file).sum()),
        "hit_rate": {
            name: float(np.average(hits(scored, each), weights=scored.counts))
            for name, each in files.items()
        },
        "method": "nearest" if file.nearest else "model" if file.models else "tree",
    }
