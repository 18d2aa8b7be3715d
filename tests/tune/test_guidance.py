import math

import numpy as np
import pytest

pytest.importorskip("xgboost")

from gemmpick.core.instance import VENDOR
from gemmpick.models.predictions import predicted_log_us
from gemmpick.models.scoring import Scores
from gemmpick.models.timings import Timings
from gemmpick.models.transfer import AdaptedRegressor, on_columns
from gemmpick.selector.cards import H100
from gemmpick.selector.model import Shortlist
from gemmpick.tune.guidance import GuidedSampler
from gemmpick.tune.starting_models import fitted_model
from gemmpick.tune.sweep_store import timings_of
from tests.collect.replay import ReplaySource
from tests.models import simulated

SIDES = (16, 32, 64, 128, 256)
SPACE = (VENDOR, *(simulated.tiled(m, n) for m in SIDES for n in SIDES))
EVERY = Shortlist.of_all(len(SPACE))
PROBLEMS = simulated.problems(330)


def on_new_card(problem, instance):
    row = simulated.measured(problem, instance)
    return row._replace(time_us=row.time_us * (1.5 if instance.params.get("block_m") == 32 else 1))


def test_shortlists_hold_the_winners_and_teach_the_model_the_new_card():
    known = Timings.of(simulated.dataset(PROBLEMS[:100], instances=SPACE))
    prior = fitted_model(known, H100, H100, SPACE)
    new = simulated.dataset(PROBLEMS[100:], on_new_card, SPACE)
    source, whole = ReplaySource(new), on_columns(Timings.of(new), SPACE)

    guide, jobs, measured = GuidedSampler(prior, PROBLEMS[100:270]), [], None
    for _ in range(2):
        jobs += guide.next_round(measured)
        measured = timings_of(list(source.measure(jobs, math.inf)), source.setup, SPACE)
    assert len({job.problem for job in jobs}) == len(jobs) == 64
    assert all(len(set(job.instances)) == 6 and VENDOR in job.instances for job in jobs)
    truth = whole.where(np.array([problem in measured.problems for problem in whole.problems]))
    assert np.mean(truth.best_us / measured.best_us) > 0.99

    audit = whole.where(np.array([problem in PROBLEMS[270:] for problem in whole.problems]))
    before, after = (
        1 - Scores.of(audit, predicted_log_us(model, audit)).efficiency.mean()
        for model in (prior, AdaptedRegressor.of(prior, measured))
    )
    assert after < before / 2


@pytest.fixture(scope="module")
def before_and_after():
    """On the new card, a tile that was among the slowest is the fastest of all."""

    def changed(problem, instance):
        row = simulated.measured(problem, instance)
        return row._replace(time_us=2.0) if instance == SPACE[1] else row

    known = Timings.of(simulated.dataset(PROBLEMS[:40], instances=SPACE))
    prior = fitted_model(known, H100, H100, SPACE)
    before = prior.predicted(PROBLEMS[100:], EVERY).log_us
    new = on_columns(Timings.of(simulated.dataset(PROBLEMS[40:100], changed, SPACE)), SPACE)
    return prior, before, AdaptedRegressor.of(prior, new)


def test_adapting_trains_a_copy_of_the_network(before_and_after):
    prior, before, adapted = before_and_after
    assert (adapted.model.network.weights[0] != prior.model.network.weights[0]).any()
    assert (prior.predicted(PROBLEMS[100:], EVERY).log_us == before).all()


def test_an_instance_that_is_fast_only_on_the_new_card_makes_the_shortlist(before_and_after):
    _, before, adapted = before_and_after
    after = adapted.predicted(PROBLEMS[100:], Shortlist(3)).log_us
    assert np.mean(before.argmin(axis=1) == 1) < 0.4 < 0.7 < np.mean(after.argmin(axis=1) == 1)
