"""The selector that a training continues from.

Its network is trained further, as that takes most of the time. The cost model and the trees are
fitted again, so a selector that is continued every month does not grow, and picks no slower.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gemmpick.core.errors import InputError
from gemmpick.core.operation import key_names
from gemmpick.models.rows import TrainingRows
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.split import Split
from gemmpick.models.timings import CardTimings
from gemmpick.selector import cards
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.model import Model, Network

_LEAST_STEPS, _LEAST_ROUNDS = 0.04, 0.25  # of a fresh training's, chosen on validation shapes
_MOST_DEVIATIONS = 3.0  # an input that now spreads over more of its old ones is learnt anew


class Start(NamedTuple):
    file: SelectorFile
    model: Model
    network: Network

    @classmethod
    def of(cls, file: SelectorFile, problems: Sequence[Any], split: Split) -> Start:
        """Refuses a selector that cannot be continued on these problems, with this split."""
        if file.keys != (keys := key_names(problems)):
            old, new = (", ".join(each) or "dense GEMM's" for each in (file.keys, keys))
            raise InputError(
                f"the selector of --from is of another operation: its keys are {old}, and those "
                f"of the timings are {new}"
            )
        for model in file.models:
            if model.network:
                _check_split(file, split)
                return cls(file, model, model.network)
        raise InputError(
            "the selector of --from has no network to continue, as is so of a compact one and of "
            "one made from winners alone: train without --from"
        )

    def about(self, problems: Sequence[Any]) -> dict[str, Any]:
        """For the new selector, given all of its card's problems. Warns of those that it lacks."""
        missing = len(self.file.measured.keys() - set(problems))
        if missing:
            warnings.warn(
                f"these timings lack {missing:,} of the {len(self.file.measured):,} problems that "
                "the selector of --from stores. The new one keeps none of their winners, and no "
                "instance that is not timed here: to keep them, give the earlier timings too",
                stacklevel=3,
            )
        digest = self.file.digest()
        return {"selector": digest, "learnt_others": bool(missing) or learnt_others(self.file)}

    def share_new(self, model: Model, rows: TrainingRows, card: CardTimings) -> float:
        """About the share of the rows whose card, problem or instance it has not learnt."""
        problems, stored = card.timings.problems, self.file.measured
        learnt = self.file.about.get("training_problems")
        if not (cards.is_same(card.gpu, self.file.gpu) and isinstance(learnt, int)):
            return 1.0
        known = (self._groups_of(model) >= 0)[rows.group_at].mean()
        # A file may store only some of its problems, which then stand for them all.
        again = max(learnt, 0) * len(stored.keys() & problems) // max(len(stored), 1)
        return float(1 - known * min(again, len(problems)) / len(problems))

    def network_like(self, fresh: Network, model: Model) -> Network:
        """With the inputs and groups of `model`, whose untrained network `fresh` is.

        They are matched by name. A new input starts with no weight, and a new group as the mean.
        """
        old = self.network
        place_of = {name: place for place, name in enumerate(self.model.features.named)}
        at = np.array([place_of.get(name, -1) for name in model.features.named])
        deviations = np.hypot(fresh.spread, fresh.centre - old.centre[at]) / old.spread[at]
        is_kept = (at >= 0) & (deviations < _MOST_DEVIATIONS)
        biases = np.vstack([old.biases[0], old.biases[0].mean(axis=0)])
        return Network(
            np.where(is_kept, old.centre[at], fresh.centre),
            np.where(is_kept, old.spread[at], fresh.spread),
            [old.weights[0][at] * is_kept[:, None], *old.weights[1:]],
            [biases[self._groups_of(model)], *old.biases[1:]],
            fresh.share,
        )

    def _groups_of(self, model: Model) -> np.ndarray:
        """For each group of `model`, the earlier group of one of its instances, or -1."""
        group_of = dict(zip(self.model.instances, self.model.costs.groups.tolist(), strict=True))
        found = np.full(len(model.costs.rows), -1)
        np.maximum.at(found, model.costs.groups, [group_of.get(x, -1) for x in model.instances])
        return found


def shortened(settings: TrainingSettings, steps: int, new: float) -> tuple[TrainingSettings, int]:
    """The trees' settings and the network's steps, where the share `new` of the rows is new."""
    share = max(new, _LEAST_ROUNDS)
    rounds, rate = math.ceil(settings.rounds * share), settings.learning_rate / math.sqrt(share)
    fewer_trees = settings._replace(rounds=rounds, learning_rate=rate)
    # A few new rows need half their share of the steps, and wholly new ones need them all.
    return fewer_trees, math.ceil(steps * max(new * (1 + new) / 2, _LEAST_STEPS))


def learnt_others(file: SelectorFile) -> bool:
    """Whether a selector that this one continued had learnt problems that its own timings lack."""
    start = file.about.get("start")
    return isinstance(start, dict) and bool(start.get("learnt_others"))


def _check_split(file: SelectorFile, split: Split) -> None:
    """A shape that the network has already learnt must not be scored as held out."""
    if not split.share:
        return
    own, remedy = Split.recorded(file.about), "--holdout 0"
    if own and own.share:
        if (own.by, own.seed) == (split.by, split.seed) and own.share >= split.share:
            return
        remedy = f"its own --split {own.by} --seed {own.seed} --holdout {own.share}, or {remedy}"
    raise InputError(
        f"the selector of --from may have learnt shapes that would now be held out: give {remedy}"
    )
