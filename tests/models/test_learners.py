from dataclasses import replace

import numpy as np
import pytest

from gemmpick.core.problem import Problem
from gemmpick.models.predictions import predicted_log_us
from gemmpick.models.regressor import Regressor
from gemmpick.models.rows import TrainingRows
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.split import Split
from gemmpick.models.timings import Timings
from gemmpick.models.tree.growing import grow
from gemmpick.models.tree.typical import typical_problems
from gemmpick.selector.cards import H100
from tests.models import simulated


def test_rates_carry_over_to_sizes_far_past_those_timed():
    def timings(sizes):
        problems = [Problem(128 * m, 1024, 64 * k) for m, k in sizes]
        return Timings.of(simulated.dataset(problems, instances=[simulated.tiled(128, 128)]))

    small, large = timings((m, k) for m in range(1, 60, 3) for k in (1, 5, 9)), timings([(900, 99)])
    model = Regressor.fit(small, H100, TrainingSettings(rounds=5))
    assert np.exp(predicted_log_us(model, large)) == pytest.approx(large.time_us, rel=0.05)


def test_the_network_alone_learns_the_times():
    timings = Timings.of(simulated.dataset(simulated.problems(200)))
    fitted = Regressor.fit(timings, H100, TrainingSettings(rounds=1, network_steps=100_000))
    alone = replace(fitted.model, network=fitted.model.network._replace(share=1.0))
    predicted = predicted_log_us(replace(fitted, model=alone), timings)
    assert np.abs(predicted - np.log(timings.time_us)).mean() < 0.07


def test_the_stored_trees_give_what_xgboost_does():
    timings = Timings.of(simulated.dataset(simulated.problems(100)))
    fitted = Regressor.fit(timings, H100, TrainingSettings(rounds=30))
    inputs = TrainingRows.of(timings, fitted.predictor, H100).inputs
    expected = fitted.booster.inplace_predict(inputs.T)
    assert np.ptp(expected) > 0.01
    assert fitted.predictor.by_trees(inputs, np.zeros(inputs.shape[1], bool)) == pytest.approx(
        expected, abs=1e-5
    )


def leaves(node):
    return [leaf for child in node.children for leaf in leaves(child)] if node.children else [node]


def test_the_tree_splits_only_where_the_pick_changes():
    features = np.random.default_rng(0).uniform(0, 1, (600, 3))
    # The third instance varies most, and never wins.
    costs = np.column_stack([features[:, 1] > 0.3, features[:, 1] <= 0.3, 1 + features[:, 0] / 2])
    root = grow(features, costs, TrainingSettings())
    assert (root.feature, len(leaves(root))) == (1, 2)
    assert root.threshold == pytest.approx(0.3, abs=0.01)


def test_the_tree_keeps_to_its_leaves_and_holds_every_row():
    random = np.random.default_rng(0)
    found = leaves(
        grow(random.random((500, 4)), random.random((500, 5)), TrainingSettings(leaves=20))
    )
    assert 1 < len(found) <= 20
    assert sorted(np.concatenate([leaf.rows for leaf in found])) == list(range(500))


def test_typical_problems_are_of_timed_kinds_and_never_held_out():
    problems = [Problem(m, 64, 64, layout="rr") for m in range(1, 1001)]
    timings = Timings.of(simulated.dataset(problems, instances=simulated.INSTANCES[:1]))
    typical = typical_problems(timings, Split(), TrainingSettings(synthetic_problems=1000))
    assert len(typical) > 500 and not Split().held_out(typical).any()
    assert {(each.layout, each.dtype) for each in typical} == {("rr", "bfloat16")}
