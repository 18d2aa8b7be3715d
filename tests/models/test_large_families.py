"""Training where most instances of a family were timed once or twice, or never."""

import random
from itertools import cycle, islice, product

import numpy as np
import pandas as pd
import pytest

from gemmpick.core.instance import VENDOR
from gemmpick.dataset import Dataset, Measurement, Outcome, Sweep
from gemmpick.dataset.baselines import noting_baseline
from gemmpick.experiments.api.inputs import dataset_of
from gemmpick.models.evaluation import evaluate
from gemmpick.models.fitting import fit, with_model
from gemmpick.models.scoring import Scores
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.split import Split
from gemmpick.models.timings import Timings
from gemmpick.models.training import train
from gemmpick.models.tree.compacting import compacted
from gemmpick.report import stored
from gemmpick.selector.cards import H100
from gemmpick.selector.picking import Selector
from tests.models import simulated

SETTINGS = TrainingSettings(rounds=60, network_steps=0, synthetic_problems=1500, portfolio=24)
FAMILY = [simulated.tiled(m, n) for m, n in product(range(16, 257, 8), repeat=2)]
PROBLEMS = [each._replace(layout="rc") for each in simulated.problems(340)]
SEEN, UNSEEN = PROBLEMS[:300], PROBLEMS[300:]


def baseline(problem):
    """Nothing about the problem foretells it."""
    return random.Random(str(problem)).choice(FAMILY)


def sweep(problem, instances):
    torch = Measurement(VENDOR.name, Outcome.OK, simulated.time_us(problem, baseline(problem)))
    rows = (torch, *(simulated.measured(problem, each) for each in instances))
    return noting_baseline(Sweep(problem, rows), baseline(problem))


def dataset(sweeps):
    return Dataset.from_sweeps(simulated.SETUP, [VENDOR, *FAMILY], sweeps)


def fastest(problem, instances=FAMILY):
    return min(instances, key=lambda each: simulated.time_us(problem, each))


def mean_efficiency(file, problems):
    selector = Selector(file)
    picks = {each: selector.ranking(each, top=1, baseline=baseline(each))[0] for each in problems}
    return np.mean(
        [
            simulated.time_us(problem, fastest(problem))
            / simulated.time_us(problem, baseline(problem) if pick == VENDOR else pick)
            for problem, pick in picks.items()
        ]
    )


@pytest.fixture(scope="module")
def sample():
    turns = cycle(random.Random(0).sample(FAMILY, len(FAMILY)))
    return dataset([sweep(problem, [next(turns) for _ in range(6)]) for problem in SEEN])


@pytest.fixture(scope="module")
def run(sample):
    return train(sample, H100, Split(), SETTINGS)


def test_instances_that_were_timed_once_or_twice_are_predicted_and_picked_well(sample, run):
    assert sample.rows["instance"].value_counts().drop(VENDOR.name).max() == 2
    selector = Selector(run.file)
    errors = [
        np.divide(
            selector.predicted_us(p, FAMILY[::20]), [simulated.time_us(p, x) for x in FAMILY[::20]]
        )
        for p in UNSEEN
    ]
    assert np.median(np.abs(np.log(errors))) < 0.05
    assert mean_efficiency(run.file, UNSEEN) > 0.93
    assert set(run.file.models[0].costs.shortlist_scales) == {1}


def test_the_winner_of_a_small_sample_does_not_override_a_better_pick(sample, run):
    winners = Timings.of(sample).winners
    assert mean_efficiency(run.file._replace(measured=winners), SEEN[:40]) < 0.85
    assert mean_efficiency(run.file, SEEN[:40]) > 0.93


def test_a_winner_is_stored_where_the_models_pick_was_timed(sample):
    whole = Timings.of(dataset([*islice(sample.sweeps(), 20), sweep(UNSEEN[0], FAMILY)]))
    file = fit(whole, whole, H100, SETTINGS._replace(rounds=5)).file
    assert file.measured[UNSEEN[0]] == whole.winners[UNSEEN[0]]


def test_a_failed_pick_gives_way_to_the_next_and_not_to_one_that_happened_to_be_timed(sample, run):
    problem = UNSEEN[0]
    first, second, *_, last = Selector(run.file).ranking(problem, baseline=baseline(problem))
    crash = Sweep(problem, (Measurement(first.name, Outcome.CRASHED, None),))
    whole = Timings.of(dataset([*sample.sweeps(), sweep(problem, [last]), crash]))
    file = with_model(run.regressor, whole, H100)
    assert {each: file.instances[at] for each, at in file.measured.items()} == {problem: second}


def test_knowing_torchs_kernel_improves_the_prediction_of_torch(run):
    selector = Selector(run.file)
    true = [simulated.time_us(each, baseline(each)) for each in UNSEEN]
    told = [selector.predicted_us(each, [VENDOR], baseline=baseline(each))[0] for each in UNSEEN]
    untold = [selector.predicted_us(each, [VENDOR])[0] for each in UNSEEN]
    with_kernel, without = np.abs(np.log(np.divide([told, untold], true))).mean(axis=1)
    assert with_kernel < 0.06 and without > 3 * with_kernel


def test_the_instance_that_is_torchs_kernel_leads_torch(run):
    selector = Selector(run.file)
    for problem in UNSEEN[:10]:
        ranked = selector.ranking(problem, baseline=baseline(problem))
        assert ranked.index(baseline(problem)) < ranked.index(VENDOR)


def test_a_twin_with_no_row_is_scored_with_torchs_time(run):
    problem = UNSEEN[0]
    twin = Selector(run.file).ranking(problem, top=1, baseline=FAMILY[-1])[0]
    torch = Sweep(problem, (Measurement(VENDOR.name, Outcome.OK, 7.0),))
    timings = Timings.of(dataset([noting_baseline(torch, twin), sweep(UNSEEN[1], [twin])]))
    timings = timings.where(np.array([each == problem for each in timings.problems]))
    scores = Scores.of_selector(timings, run.file)
    assert timings.instances[scores.picked[0]] == twin and scores.us(scores.picked) == [7.0]


def test_evaluation_tells_the_selector_torchs_kernel_and_also_scores_it_untold(sample, run):
    report = evaluate(sample, run.file)
    untold = report["baselines"]["without_gpu"]
    assert untold == run.report["baselines"]["without_gpu"]
    assert untold["efficiency"]["mean"] < report["efficiency"]["mean"]
    assert report["prediction_error"]["median"] < 0.05
    assert "without_gpu" in stored.of_evaluation(sample, run.file, report, {}).methods


def test_a_compact_selector_keeps_a_few_instances_that_serve_well(sample, run):
    trained = train(sample, H100, Split(), SETTINGS._replace(compact=True)).file
    for file in (
        trained,
        compacted(run.file._replace(about={}, measured=dict.fromkeys(SEEN, 0)), SETTINGS),
    ):
        assert len(file.instances) <= SETTINGS.portfolio and not file.models
        assert mean_efficiency(file, UNSEEN) > 0.8


def test_the_digest_covers_torchs_kernel():
    timed = Sweep(SEEN[0], (Measurement(VENDOR.name, Outcome.OK, 7.0),))
    digests = {dataset([noting_baseline(timed, each)]).digest() for each in (None, *FAMILY[:2])}
    assert len(digests) == 3


def test_a_table_of_thousands_of_kernels_trains_into_a_small_file():
    draw = random.Random(0)
    kernels = [(tile, stages) for tile in FAMILY for stages in (3, 4, 5)]
    rows = [
        {
            "m": p.m,
            "n": p.n,
            "k": p.k,
            "instance": f"cutlass_{tile}_{stages}",
            "param_stages": stages,
        }
        | {f"param_{name}": value for name, value in tile.params.items()}
        | {"time_us": simulated.time_us(p, tile) * (1 + 0.1 * (5 - stages))}
        for p in SEEN[:120]
        for tile, stages in draw.sample(kernels, 100)
    ]
    table = dataset_of([pd.DataFrame(rows).assign(layout="rc", dtype="float16")], None, None)
    trained = train(table, H100, Split(), SETTINGS)
    assert len(trained.file.instances) > 2800 and len(trained.file.to_json()) < 400_000
    assert trained.report["efficiency"]["mean"] > 0.93
    assert len(trained.file.measured) == trained.report["training_problems"]
