"""Training on the timings of two cards of one compute capability."""

from dataclasses import replace
from itertools import compress, product
from zlib import crc32

import numpy as np
import pytest

pytest.importorskip("xgboost")

from gemmpick import experiments
from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR
from gemmpick.dataset import bundled_for, load, save
from gemmpick.models.regressor import Regressor
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.split import Split
from gemmpick.models.training import train
from gemmpick.selector.cards import H100, named
from gemmpick.selector.picking import Selector
from tests.models import simulated

QUICK = TrainingSettings(rounds=30, network_steps=0)
PROBLEMS = simulated.problems(260)
SEEN, UNSEEN = PROBLEMS[:160], PROBLEMS[160:]
OWN = simulated.dataset(SEEN[:120])
OTHER = replace(simulated.dataset(SEEN[40:]), gpu=named("H200"))


def test_a_large_familys_kernel_that_only_the_other_card_timed_is_picked_and_predicted():
    family = [simulated.tiled(m, n) for m, n in product(range(16, 257, 8), repeat=2)]
    largest = family[-2:]

    def sampled(problem, instance):
        is_timed = instance == VENDOR or crc32(f"{problem} {instance}".encode()) % 20 == 0
        return simulated.measured(problem, instance) if is_timed else None

    own = simulated.dataset(SEEN[:120], instances=[VENDOR, *largest])
    other = replace(simulated.dataset(SEEN[40:], sampled, [VENDOR, *family]), gpu=OTHER.gpu)
    file = train(own, H100, Split(), QUICK, other_cards=[other]).file
    assert (file.gpu, file.about["other_cards"]) == (H100, [other.digest()])
    selector, efficiencies, errors = Selector(file), [], []
    for problem in UNSEEN:
        [pick] = selector.ranking(problem, top=1)
        if pick not in own.instances.values():
            time_us = simulated.time_us(problem, pick)
            efficiencies.append(min(simulated.time_us(problem, x) for x in family) / time_us)
            errors.append(abs(selector.predicted_us(problem, [pick])[0] / time_us - 1))
    assert len(errors) > 0.9 * len(UNSEEN)
    assert np.mean(efficiencies) > 0.9 and np.median(errors) < 0.1


def test_no_card_teaches_a_held_out_or_validation_shape(monkeypatch):
    fits, fit = [], Regressor.fit

    def watched(timings, gpu, settings, other_cards=(), start=None):
        fits.append([set(timings.problems), *(set(x.timings.problems) for x in other_cards)])
        return fit(timings, gpu, settings, other_cards, start)

    monkeypatch.setattr(Regressor, "fit", watched)
    train(OWN, H100, Split(), QUICK._replace(rounds=5), 1, [OTHER])
    held_out = set(compress(SEEN, Split().held_out(SEEN)))
    inner = Split().for_validation([each for each in OWN.problems if each not in held_out])
    validation = set(compress(SEEN, inner.held_out(SEEN))) - held_out
    assert held_out & set(OTHER.problems) and validation & set(OTHER.problems)
    in_trial, in_final = fits
    assert in_final == [set(each.problems) - held_out for each in (OWN, OTHER)]
    assert in_trial == [learnt - validation for learnt in in_final]


def test_timings_that_say_nothing_of_this_cards_kernels_are_refused(tmp_path):
    (tmp_path / "timings.csv").write_text("\n".join(simulated.table(SEEN[:20])))
    table = load([tmp_path / "timings.csv"])
    for own, other, cause in [
        (OWN, replace(OTHER, gpu=named("A100")), "same compute capability"),
        (replace(OWN, code={"tiled": "a"}), replace(OTHER, code={"tiled": "b"}), "other code"),
        (OWN, table, "gemmpick's own"),
        (table, OTHER, "gemmpick's own"),
        (OWN, bundled_for("grouped_mm")[0], "keys"),
    ]:
        with pytest.raises(InputError, match=cause):
            train(own, H100, Split(), QUICK, other_cards=[other])


def test_the_keyword_takes_a_file_which_the_selector_never_replaces(tmp_path, monkeypatch):
    pytest.importorskip("mlflow")
    from gemmpick.experiments.tracking.tracker import Tracker

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    save(OTHER, other := tmp_path / "other.parquet")
    with pytest.raises(InputError, match="--out"):
        experiments.train(OWN, other_card=other, out=other)
    monkeypatch.setattr(Tracker, "log", lambda *_: "a run")  # its plots and report are slow
    file = experiments.train(OWN, other_card=other).selector.file
    assert file.about["other_cards"] == [load([other]).digest()]
