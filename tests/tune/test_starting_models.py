"""What `tune` starts from, with the bundled timings and the shipped selectors."""

import time

import numpy as np
import pytest

pytest.importorskip("xgboost")

from gemmpick.core.problem import Problem
from gemmpick.dataset import bundled_for
from gemmpick.kernels import DENSE, OPERATIONS, operation_named
from gemmpick.kernels.dense.space import SPACE
from gemmpick.selector import Selector, installed
from gemmpick.selector.cards import H100, named
from gemmpick.tune import tuning, user_selectors
from gemmpick.tune.budget import Budget
from gemmpick.tune.candidate import candidate
from gemmpick.tune.starting_models import shipped_model
from gemmpick.tune.sweep_store import InstanceSpace
from tests.collect.made_up import MadeUpCard
from tests.models import simulated
from tests.operations import OF_TRAINING

H200 = named("H200")
WHOLE = InstanceSpace(SPACE.instances(), SPACE.digests())
PROBLEMS = [Problem(1001 + 8 * at, 2056, 264 + 64 * at) for at in range(30)]


@pytest.fixture(scope="module")
def known():
    return bundled_for(DENSE)


def request(known, space=WHOLE, audit=PROBLEMS[:22]):
    return tuning.TuneRequest({}, audit, PROBLEMS[22:], space, known, Budget(time.monotonic(), 600))


@pytest.mark.parametrize("card", [H100, H200], ids=["H100", "H200"])
def test_it_predicts_as_the_cards_selector_does_with_any_part_of_the_space(known, card):
    shipped = Selector(user_selectors.shipped(card))
    for instances in (WHOLE.instances, [x for x in WHOLE.instances[::-1] if x.family != "tma"]):
        prior = tuning.prior_for(request(known, WHOLE._replace(instances=instances)), card)
        assert prior.instances == list(instances)
        log_us = prior.predicted(PROBLEMS[:5]).log_us
        for problem, own in zip(PROBLEMS, log_us, strict=False):
            [expected] = shipped.predicted_us(problem, [instances[own.argmin()]])
            assert np.exp(own.min()) == pytest.approx(expected, rel=0.01)


def test_a_run_inherits_the_checks_of_both_cards_and_audits_no_shape_of_either(
    known, tmp_path, monkeypatch, library_is_available, gluon_is_available
):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr(Budget, "allows_full_audit", lambda self, problems: False)
    shapes = {each[:3] for each in known[0].problems}
    learnt = next(each for each in known[1].problems if each[:3] not in shapes)
    asked = request(known, audit=[*PROBLEMS[:22], learnt])
    measured = tuning.measure(MadeUpCard(H100._replace(name="NVIDIA H800")), asked, lambda _: None)
    assert {sweep.problem for sweep in measured.audit} == set(PROBLEMS[:22])

    file = candidate(measured, asked, installed.VENDOR_ONLY).file
    tuned, shipped = (
        set(filter(SPACE.is_sampled, Selector(each).ranking(PROBLEMS[0])))
        for each in (file, user_selectors.shipped(H100))
    )
    assert tuned >= shipped and len(shipped) > 1000
    assert user_selectors.install(file).exists()


@pytest.mark.parametrize("name", sorted(set(OPERATIONS) - {DENSE}))
def test_another_operation_starts_from_the_model_that_serves_the_h100(name):
    kernels = operation_named(name).space
    space = InstanceSpace(kernels.instances(), kernels.digests(), name)
    known = bundled_for(name)
    prior, card = shipped_model(known, H200, space), known[0].gpu
    assert card.name == (H200 if name.startswith("vllm") or name in OF_TRAINING else H100).name
    assert prior.model.card == card.name and prior.gpu.bandwidth_gbs == card.bandwidth_gbs


def test_no_shipped_model_serves_an_unknown_instance_or_other_timings(known):
    wider = WHOLE._replace(instances=[*WHOLE.instances, simulated.tiled(16, 16)])
    assert shipped_model(known, H100, wider) is None
    assert shipped_model(known[:1], H100, WHOLE) is None


def test_a_card_of_another_capability_gets_a_fit_to_the_instances_that_it_runs(known):
    a100 = named("A100")
    space = WHOLE._replace(instances=[x for x in WHOLE.instances if x.legality.fits(a100)])
    spent = request(known, space)._replace(budget=Budget(0, 0))
    prior = tuning.prior_for(spent, a100)
    assert prior.booster.num_boosted_rounds() > 0
    assert (prior.instances, prior.gpu.sms) == (space.instances, a100.sms)
