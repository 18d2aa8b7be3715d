"""The model that guides a run before anything is timed, and that is then adapted to the card."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xgboost

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.dataset import Dataset
from gemmpick.models.regressor import Regressor
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.timings import Timings
from gemmpick.models.transfer import on_columns
from gemmpick.selector.model import Model
from gemmpick.tune.sweep_store import InstanceSpace
from gemmpick.tune.user_selectors import shipped


def shipped_model(known: Sequence[Dataset], gpu: Gpu, space: InstanceSpace) -> Regressor | None:
    """One that has learnt from just the `known` timings, and has every instance of `space`.

    That of the selector which serves `gpu` is preferred, since its rates are the nearest.
    """
    card_of = {each.digest(): each.gpu for each in known if each.gpu}
    names = [each.name for each in space.instances]
    for card in (gpu, *card_of.values()):
        file = shipped(card, space.operation)
        learnt = [file.about.get("dataset", ""), *file.about.get("other_cards", ())]
        for model in file.models:
            if set(learnt) == card_of.keys() and set(names) <= set(model.instances):
                rated = _with_rates_of(card_of[learnt[0]], gpu)
                instances = list(space.instances)
                return Regressor(_of_instances(model, names), xgboost.Booster(), instances, rated)
    return None


def fitted_model(
    timings: Timings, measured_on: Gpu, gpu: Gpu, space: Sequence[Instance]
) -> Regressor:
    """Learns from another card's timings, and predicts all of `space` on `gpu`'s SMs."""
    known = on_columns(timings, space).usable().with_instances(space)
    fitted = Regressor.fit(known, measured_on, TrainingSettings())
    return replace(fitted, gpu=_with_rates_of(measured_on, gpu))


def _with_rates_of(measured_on: Gpu, gpu: Gpu) -> Gpu:
    """A model keeps its first card's rates. With others, its features would mean something else."""
    return gpu._replace(bandwidth_gbs=measured_on.bandwidth_gbs, tflops=measured_on.tflops)


def _of_instances(model: Model, names: Sequence[str]) -> Model:
    """With a column for each of these, in their order."""
    column_of = {name: column for column, name in enumerate(model.instances)}
    at, costs = np.array([column_of[name] for name in names]), model.costs
    parameters = {name: values[at] for name, values in model.features.parameters.items()}
    return replace(
        model,
        instances=tuple(names),
        features=model.features._replace(parameters=parameters),
        costs=costs._replace(shortlist_scales=costs.shortlist_scales[at], groups=costs.groups[at]),
    )
