"""Carrying a model over to another card: more trees, and more training of its network."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gemmpick.core.instance import Instance
from gemmpick.kernels import operation_of
from gemmpick.models.boosting import OTHERS, VENDORS, boosted, with_trees
from gemmpick.models.checked_forms import in_checked_forms
from gemmpick.models.network import trained
from gemmpick.models.regressor import Regressor
from gemmpick.models.rows import TrainingRows
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.timings import CardTimings, Timings
from gemmpick.selector.ranges import ranges_of

# Few timings get a small correction.
_ROWS_PER_ROUND, _FEWEST_ROUNDS, _MOST_ROUNDS = 120, 50, 150
_ROWS_PER_STEP = 10
_MOST_STEPS = 9000  # of the network
_SHRINKAGE_ROWS = 5  # a group's shift is halved when it has this many rows


class AdaptedRegressor(Regressor):
    """Its booster holds only the correction to the prior's trees."""

    @classmethod
    def of(
        cls,
        prior: Regressor,
        timings: Timings,
        seed: int = 0,
        most_steps: int = _MOST_STEPS,
        other_sms: Sequence[CardTimings] = (),
    ) -> "AdaptedRegressor":
        """`timings` has the prior's columns, and is of the prior's `gpu`.

        `other_sms` are of the same card with other counts of SMs, and are learnt too.
        """
        model, predictor = prior.model, prior.predictor
        cards = [(timings, prior.gpu), *other_sms]
        rows = TrainingRows.joined([TrainingRows.of(own, predictor, gpu) for own, gpu in cards])
        count, network = len(rows.log_us), model.network
        rounds = int(np.clip(count // _ROWS_PER_ROUND, _FEWEST_ROUNDS, _MOST_ROUNDS))
        settings = TrainingSettings(seed, rounds, depth=5, learning_rate=0.1)
        if network and (steps := min(count // _ROWS_PER_STEP, most_steps, _MOST_STEPS)):
            network = trained(network, rows, steps, settings)
        expected = rows.log_estimate + predictor.by_trees(rows.inputs, rows.is_vendor)
        booster = boosted(
            rows, model.input_names, expected, settings, min_child_weight=5, reg_lambda=20
        )
        adapted = replace(
            model,
            card=prior.gpu.name,
            costs=model.costs._replace(shortlist_scales=_scales(rows, model.costs.groups)),
            forest=with_trees(model.forest, booster, [OTHERS, VENDORS]),
            network=network,
            ranges=model.ranges and ranges_of(timings.problems, model.ranges),
        )
        return cls(adapted, booster, timings.instances, prior.gpu)


def _scales(rows: TrainingRows, groups: np.ndarray) -> np.ndarray:
    """Without them, an instance that is fast only on this card would miss every shortlist."""
    errors = rows.log_us - rows.log_estimate
    common = np.median(errors)
    counts = np.bincount(rows.group_at, minlength=int(groups.max()) + 1) + _SHRINKAGE_ROWS
    shifts = common + np.bincount(rows.group_at, errors - common, len(counts)) / counts
    return np.exp(shifts[groups]).astype("f")


def on_columns(timings: Timings, space: Sequence[Instance]) -> Timings:
    """With a column for each of `space`.

    One of a large family is legal in the forms that `timings.checked` shows. Any other is legal on
    the kinds that it is in `timings`, and nowhere if it is not there.
    """
    kinds = {instance.name: instance.legality.kinds for instance in timings.instances}
    checked = in_checked_forms(space, timings.checked, operation_of(timings.problems[0]))
    instances = [
        checked.get(at) or x._replace(legality=x.legality._replace(kinds=kinds.get(x.name, ())))
        for at, x in enumerate(space)
    ]
    return replace(timings.with_columns(instances), table=None)


def some(timings: Timings, count: int, seed: int = 0) -> Timings:
    """At most `count` of the problems, at random."""
    return timings.where(np.random.default_rng(seed).permutation(len(timings.problems)) < count)
