"""Rebuilds the shipped H200 selector from the bundled timings, with no GPU.

    python tools/h200_selector.py

This is the training that ends `gemmpick tune`. It starts from the model of the shipped H100
selector, so rebuild that one first.
"""

import time
from dataclasses import replace
from pathlib import Path

import xgboost

from gemmpick.dataset import BUNDLED, Dataset, Setup, load
from gemmpick.kernels.dense.space import SPACE
from gemmpick.models.regressor import Regressor
from gemmpick.selector.cards import H100
from gemmpick.selector.installed import SHIPPED_FOLDER
from gemmpick.tune import tuning, user_selectors
from gemmpick.tune.budget import Budget
from gemmpick.tune.candidate import candidate
from gemmpick.tune.guidance import with_rates_of
from gemmpick.tune.sweep_store import InstanceSpace

A_DAY = 24 * 3600


def shipped_prior() -> Regressor:
    file = user_selectors.shipped(H100)
    [model] = file.models
    listed = {instance.name: instance for instance in SPACE.instances()}
    instances = [listed.get(name) or SPACE.instance_named(name) for name in model.instances]
    return Regressor(model, xgboost.Booster(), instances, file.gpu)


def timings_for(prior: Regressor, name: str) -> Dataset:
    """Of the instances that the model knows."""
    whole = load([BUNDLED.with_name(name)])
    return whole.where(whole.rows["instance"].isin(prior.model.instances).to_numpy())


def main() -> None:
    path = Path(SHIPPED_FOLDER, "h200.json")
    prior, known = shipped_prior(), load([BUNDLED])
    audit, guided = timings_for(prior, "h200_audit.parquet"), timings_for(prior, "h200.parquet")
    prior = replace(prior, gpu=with_rates_of(prior.gpu, audit.gpu))
    space = InstanceSpace(prior.instances, known.family_digests() | guided.family_digests())
    request = tuning.TuneRequest({}, [], [], space, known, Budget(time.monotonic(), A_DAY))
    setup = Setup(audit.gpu, audit.versions, audit.method)
    measured = tuning.TuneTimings(setup, prior, list(audit.sweeps()), [], list(guided.sweeps()))
    path.unlink(missing_ok=True)  # or what the audit set lacks would be picked as in the old file
    borrowed = user_selectors.shipped(audit.gpu)
    user_selectors.write(candidate(measured, request, borrowed).file, path)


if __name__ == "__main__":
    main()
