"""Continuing from a selector."""

from dataclasses import replace

import numpy as np
import pytest

from gemmpick.core.errors import InputError
from gemmpick.dataset import load
from gemmpick.models.comparison import compare
from gemmpick.models.predictions import predicted_log_us
from gemmpick.models.regressor import Regressor
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.split import Split
from gemmpick.models.start import Start
from gemmpick.models.timings import Timings
from gemmpick.models.training import train
from gemmpick.selector import Selector, cards
from gemmpick.selector import load as load_selector
from gemmpick.selector.cards import H100
from tests.models import simulated
from tests.released.stored import HERE as RELEASED

PROBLEMS = simulated.problems(220)
EARLIER, GROWN = simulated.dataset(PROBLEMS[:200]), simulated.dataset(PROBLEMS)
SETTINGS = TrainingSettings(rounds=40, network_steps=100_000)
QUICK = TrainingSettings(rounds=2, network_steps=5000)


def continued(file, dataset=GROWN, split=None, settings=QUICK, gpu=H100):
    return train(dataset, gpu, split or Split(), settings, earlier=file)


def steps(run):
    return max(run.regressor.curves["network"].points)


def by_network(regressor, timings):
    model = regressor.model
    alone = replace(model, network=model.network._replace(share=1.0))
    return predicted_log_us(replace(regressor, model=alone), timings)


@pytest.fixture(scope="module")
def first():
    return train(EARLIER, H100, Split(), SETTINGS)


def test_a_tenth_more_timings_take_a_tenth_of_the_steps_and_keep_what_was_learnt(first):
    run = continued(first.file, settings=SETTINGS)
    assert steps(run) < steps(first) / 8
    assert run.report["efficiency"]["mean"] > first.report["efficiency"]["mean"] - 0.01
    assert len(run.file.measured) > len(first.file.measured)
    assert run.file.models[0].forest.roots.size <= first.file.models[0].forest.roots.size

    timings = Timings.of(GROWN)
    as_short = Regressor.fit(timings, H100, TrainingSettings(rounds=1, network_steps=10_000))
    ours, afresh = (
        np.abs(by_network(each, timings) - np.log(timings.time_us)).mean()
        for each in (run.regressor, as_short)
    )
    assert ours < afresh / 2


def test_inputs_and_instances_are_matched_by_name(first):
    added = simulated.tiled(16, 16)  # its name sorts before those of the other tiles
    added = added._replace(settings=(*added.settings, ("a_new_parameter", 2)))
    timings = Timings.of(simulated.dataset(PROBLEMS, instances=(*simulated.INSTANCES, added)))
    wider = Regressor.fit(timings, H100, QUICK)
    assert len(wider.model.features.named) > len(first.regressor.model.features.named)
    network = Start.of(first.file, PROBLEMS, Split()).network_like(wider.model.network, wider.model)
    carried = by_network(replace(wider, model=replace(wider.model, network=network)), timings)
    is_old = timings.instance_at != timings.instances.index(added)
    before = by_network(first.regressor, Timings.of(GROWN))
    assert carried[is_old] == pytest.approx(before, abs=1e-4)


def test_a_new_kernel_is_picked_where_it_wins_and_a_removed_one_never(first):
    added, removed = simulated.tiled(32, 64), simulated.tiled(16, 32)
    instances = [each for each in (*simulated.INSTANCES, added) if each != removed]
    run = continued(first.file, simulated.dataset(PROBLEMS, instances=instances), None, SETTINGS)
    unseen, selector = simulated.problems(200, seed=1), Selector(run.file)
    winners = Timings.of(simulated.dataset(unseen, instances=instances)).fastest_instances
    picks = [selector.ranking(x)[0].name for x, winner in winners.items() if winner == added]
    assert len(picks) > 10 and picks.count(added.name) > 0.7 * len(picks)
    assert removed.name not in [each.name for each in run.file.instances]


def test_another_card_gets_a_whole_training(first):
    other = cards.named("H200")
    assert steps(continued(first.file, gpu=other)) == steps(train(GROWN, other, Split(), QUICK))


@pytest.mark.parametrize("split", [Split(seed=1), Split("nk"), Split(share=0.3)])
def test_a_shape_that_it_has_learnt_is_never_held_out(first, split):
    with pytest.raises(InputError, match=r"--split mnk --seed 0 --holdout 0\.15, or --holdout 0"):
        continued(first.file, split=split)
    unsplit = continued(first.file, split=split._replace(share=0))
    assert unsplit.report["scored_on"] == "training"
    with pytest.raises(InputError, match=r"give --holdout 0$"):
        continued(unsplit.file)


def test_timings_that_were_not_given_again_are_named_and_never_compared_on(first):
    with pytest.warns(UserWarning, match="give the earlier timings too"):
        run = continued(first.file, simulated.dataset(PROBLEMS[200:]))
    later = continued(run.file, simulated.dataset(PROBLEMS[200:])).file
    held_out = Split().held_out(PROBLEMS[:200]).sum()
    assert compare(EARLIER, later, later).report["a"]["problems"] == held_out


def test_a_selector_of_the_released_version_is_continued():
    file = load_selector(RELEASED / "selectors/dense.json").file
    with pytest.warns(UserWarning, match="give the earlier timings too"):
        assert steps(continued(file, split=Split(share=0))) > 0


@pytest.mark.parametrize(
    ("name", "cause"),
    [("compact", "no network"), ("winners_tree", "no network"), ("experts", "another operation")],
)
def test_a_selector_that_cannot_be_continued_is_refused(name, cause):
    with pytest.raises(InputError, match=cause):
        continued(load_selector(RELEASED / f"selectors/{name}.json").file)


def test_a_table_of_winners_is_refused(first, tmp_path):
    rows = (f"{x.m},{x.n},{x.k},tile{x.m % 3},5" for x in PROBLEMS[:30])
    (tmp_path / "t.csv").write_text("\n".join(["m,n,k,instance,time_us", *rows]))
    with pytest.raises(InputError, match="not only winners"):
        continued(first.file, load([tmp_path / "t.csv"]))
