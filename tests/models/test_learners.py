from dataclasses import replace

import numpy as np
import pytest

from gemmpick.experiments.typical import typical_problems
from gemmpick.models.costs import CostModel
from gemmpick.models.features import PairFeatures, floor_us
from gemmpick.models.growing import grow
from gemmpick.models.network import Examples, Network
from gemmpick.models.settings import Settings
from gemmpick.models.split import Split
from gemmpick.models.timings import Timings
from gemmpick.problem import Problem
from gemmpick.selector.cards import H100
from tests.models import simulated


def pairs_of(timings):
    problem_at, instance_at = np.nonzero(timings.timed)
    features = PairFeatures(timings.problems, timings.instances, H100)
    return features.columns(problem_at, instance_at), instance_at


def test_rates_carry_over_to_sizes_far_past_those_timed():
    def timings(sizes):
        problems = [Problem(128 * m, 1024, 64 * k) for m, k in sizes]
        known = Timings.of(simulated.dataset(problems, instances=[simulated.tiled(128, 128)]))
        pairs, _ = pairs_of(known)
        times = 3 + 0.4 * np.ceil(pairs["blocks_per_sm"]) * pairs["k_steps"]
        return replace(known, time_us=times[:, None].astype(float))

    small, large = timings((m, k) for m in range(1, 60, 3) for k in (1, 5, 9)), timings([(900, 99)])
    model = CostModel.fit(*pairs_of(small), small, H100)
    estimate = np.exp(model.estimate(*pairs_of(large), H100)) * floor_us(large.problems, H100)
    assert estimate == pytest.approx(large.time_us[:, 0], rel=0.05)


def test_the_network_learns_a_curve_for_each_instance():
    random = np.random.default_rng(0)
    sizes, instance_at = random.uniform(1, 50, 4000), random.integers(0, 2, 4000)
    labels = np.where(instance_at, np.sin(np.log(sizes)), 0.2 * np.log(sizes))
    examples = Examples({"m": sizes}, instance_at, labels, np.ones(4000))
    first, second = (Network.fit(examples, 2, steps=500, seed=1) for _ in range(2))
    predicted = first.predict(examples.pairs, instance_at)
    assert np.abs(predicted - labels).mean() < 0.02
    assert (predicted == second.predict(examples.pairs, instance_at)).all()


def leaves(node):
    return [leaf for child in node.children for leaf in leaves(child)] if node.children else [node]


def test_the_tree_splits_only_where_the_pick_changes():
    features = np.random.default_rng(0).uniform(0, 1, (600, 3))
    # The third instance varies most, and never wins.
    costs = np.column_stack([features[:, 1] > 0.3, features[:, 1] <= 0.3, 1 + features[:, 0] / 2])
    root = grow(features, costs, Settings())
    assert (root.feature, len(leaves(root))) == (1, 2)
    assert root.threshold == pytest.approx(0.3, abs=0.01)


def test_the_tree_keeps_to_its_leaves_and_holds_every_row():
    random = np.random.default_rng(0)
    found = leaves(grow(random.random((500, 4)), random.random((500, 5)), Settings(leaves=20)))
    assert 1 < len(found) <= 20
    assert sorted(np.concatenate([leaf.rows for leaf in found])) == list(range(500))


def test_typical_problems_are_of_timed_kinds_and_never_held_out():
    problems = [Problem(m, 64, 64, layout="rr") for m in range(1, 1001)]
    timings = Timings.of(simulated.dataset(problems, instances=simulated.INSTANCES[:1]))
    typical = typical_problems(timings, Split(), Settings(synthetic_problems=1000))
    assert len(typical) > 500 and not Split().held_out(typical).any()
    assert {(each.layout, each.dtype) for each in typical} == {("rr", "bfloat16")}
