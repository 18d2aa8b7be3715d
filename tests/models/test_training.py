# ruff: noqa: E402
import random
from dataclasses import replace

import pytest

xgboost = pytest.importorskip("xgboost")

from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.problem import Problem
from gemmpick.dataset import Measurement, Outcome, load
from gemmpick.models.evaluation import evaluate
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.split import Split
from gemmpick.models.training import train
from gemmpick.models.tree.compacting import compacted
from gemmpick.selector import Selector
from gemmpick.selector.cards import H100
from gemmpick.tune.candidate import overlaid
from tests.models import simulated

QUICK = TrainingSettings(rounds=80, learning_rate=0.2, synthetic_problems=6000)
PROBLEMS = simulated.problems(300)
SPLIT, NO_SPLIT = Split(), Split(share=0)
EITHER_KIND = pytest.mark.parametrize("compact", [False, True], ids=["model", "compact"])


def trained(dataset, split=SPLIT, compact=False):
    return train(dataset, H100, split, QUICK._replace(compact=compact))


def first(run, problem):
    return Selector(run.file).ranking(problem)[0]


@pytest.fixture(scope="module")
def run():
    return trained(simulated.dataset(PROBLEMS))


def test_the_selector_beats_the_simple_baselines(run):
    means = {name: one["efficiency"]["mean"] for name, one in run.report["baselines"].items()}
    assert set(means) == {"vendor", "best_single", "nearest_neighbour", "xgboost"}
    assert run.report["efficiency"]["mean"] > 0.97
    assert run.report["efficiency"]["mean"] > means["nearest_neighbour"] > means["vendor"]
    assert run.report["problems"] + run.report["training_problems"] == len(PROBLEMS)


def test_the_file_holds_the_winners_of_the_training_problems_alone(run):
    measured = Selector(run.file).measured
    assert set(measured) == {each for each in PROBLEMS if not SPLIT.held_out([each])[0]}
    for problem, winner in measured.items():
        legal = [each for each in simulated.INSTANCES if each.legality.admits(problem)]
        assert simulated.time_us(problem, winner) == min(
            simulated.time_us(problem, x) for x in legal
        )


def test_a_batch_where_none_was_timed_gets_torch_unless_the_gain_is_large(run):
    picker = Selector(run.file)
    [model] = run.file.models
    trusting = Selector(run.file._replace(models=(replace(model, ranges={}),)))
    batched = [each.resized(batch=64) for each in PROBLEMS[:40]]
    assert all(picker.evidence(each).far == {"batch": 1} for each in batched)
    careful, careless = (
        {x for x in batched if each.ranking(x, top=1) == [VENDOR]} for each in (picker, trusting)
    )
    assert careful > careless


def test_predictions_are_close_on_held_out_problems(run):
    assert run.report["prediction_error"]["p90"] < 0.1
    problem = Problem(1008, 3008, 2000)
    for instance in simulated.INSTANCES:
        predicted = Selector(run.file).predict(*problem[:3], instance=instance)
        assert predicted == pytest.approx(simulated.time_us(problem, instance), rel=0.15)


def test_a_compact_selector_is_a_tree_alone():
    compact = trained(simulated.dataset(PROBLEMS), compact=True)
    assert compact.file.tree.feature and not (compact.file.models or compact.file.measured)
    assert compact.report["efficiency"]["mean"] > 0.97
    assert "prediction_error" not in compact.report


def test_a_tree_is_distilled_from_the_file_alone(run):
    tree = compacted(run.file._replace(about={}), QUICK)
    assert not (tree.models or tree.measured)
    assert (
        evaluate(simulated.dataset(simulated.problems(100, 1)), tree)["efficiency"]["mean"] > 0.96
    )


def test_a_tuned_model_changes_only_its_layouts_and_dtypes(run):
    def inverted(problem, instance):
        row = simulated.measured(problem, instance)
        return row._replace(time_us=1e5 / row.time_us)

    other = trained(simulated.dataset(PROBLEMS[:60], inverted))
    both = run._replace(file=overlaid(run.file, other.file, [("rr", "bfloat16")]))
    for problem in PROBLEMS[:40] + simulated.problems(40, seed=1):
        assert first(both, problem) == first(other if problem.layout == "rr" else run, problem)


def test_evaluate_repeats_the_figures_of_training(run):
    report = evaluate(simulated.dataset(PROBLEMS), run.file)
    assert report["scored_on"] == "held_out"
    assert report == {name: run.report[name] for name in report}


def test_a_grown_dataset_keeps_its_held_out_shapes(run):
    grown = simulated.dataset(simulated.problems(400))
    report, learnt = evaluate(grown, run.file), run.report["training_problems"]
    assert (report["problems"], report["trained_on"]) == (400 - learnt, learnt)
    held_out = evaluate(grown, run.file, held_out_only=True)
    assert held_out["problems"] == SPLIT.held_out(grown.problems).sum()


def test_held_out_times_do_not_reach_the_selector(run):
    def measure(problem, instance):
        row = simulated.measured(problem, instance)
        return row._replace(time_us=1e5 / row.time_us) if SPLIT.held_out([problem])[0] else row

    other = trained(simulated.dataset(PROBLEMS, measure))
    assert other.file._replace(about={}) == run.file._replace(about={})
    assert other.report["efficiency"]["mean"] < 0.6


@pytest.mark.parametrize("threads", [1, 3])
def test_order_and_threads_do_not_change_the_file(run, threads):
    shuffled = random.Random(threads).sample(PROBLEMS, len(PROBLEMS))
    with xgboost.config_context(nthread=threads):
        again = trained(simulated.dataset(shuffled, instances=simulated.INSTANCES[::-1]))
    assert again.file.to_json() == run.file.to_json()


def test_an_instance_that_was_wrong_once_is_never_picked(run):
    good = simulated.tiled(64, 64)
    assert good in run.file.instances

    def measure(problem, instance):
        if (problem, instance) == (PROBLEMS[0], good):
            return Measurement(good.name, Outcome.WRONG, None)
        return simulated.measured(problem, instance)

    with pytest.warns(UserWarning, match="wrong result: tile64x64"):
        selector = Selector(trained(simulated.dataset(PROBLEMS, measure)).file)
    assert not any(good in selector.ranking(problem) for problem in PROBLEMS)


@pytest.mark.parametrize(
    ("outcome", "compact"),
    [(Outcome.CRASHED, False), (Outcome.TIMED_OUT, True), (Outcome.INFEASIBLE, False)],
)
def test_an_instance_is_not_picked_where_it_failed(run, outcome, compact):
    failures = {(problem, first(run, problem)) for problem in PROBLEMS[::10]}

    def measure(problem, instance):
        if (problem, instance) in failures:
            return Measurement(instance.name, outcome, None)
        return simulated.measured(problem, instance)

    dataset = simulated.dataset(PROBLEMS, measure)
    careful = trained(dataset, compact=compact)
    assert not failures & {(problem, first(careful, problem)) for problem in PROBLEMS}
    assert evaluate(dataset, run.file)["first_choice_failed"] == 0.1


@EITHER_KIND
def test_neighbours_that_need_different_instances_each_get_their_own(compact):
    pair = Instance("even", "any"), Instance("odd", "any")
    problems = [Problem(m, 64, 64) for m in range(100, 120)]

    def measure(problem, instance):
        if instance == pair[problem.m % 2]:
            return Measurement(instance.name, Outcome.OK, 5.0)
        return Measurement(instance.name, Outcome.CRASHED, None)

    run = trained(simulated.dataset(problems, measure, pair), compact=compact)
    assert [first(run, problem) for problem in problems] == [*pair] * 10


def test_instances_are_legal_only_for_the_kinds_on_which_they_ran():
    rare = next(p for p in PROBLEMS if SPLIT.held_out([p])[0])._replace(dtype="float32")
    common, special = simulated.tiled(64, 64), simulated.tiled(16, 16)

    def measure(problem, instance):
        if (instance == special) == (problem == rare):
            return simulated.measured(problem, instance)

    selector = Selector(
        trained(simulated.dataset([*PROBLEMS, rare], measure, (common, special))).file
    )
    assert selector.ranking(rare) == [special]
    assert selector.ranking(PROBLEMS[0]) == [common]
    assert selector.ranking(PROBLEMS[0]._replace(layout="cc")) == []


def test_our_vendor_serves_what_was_never_timed(run):
    assert Selector(run.file).ranking(Problem(8, 8, 8, dtype="float64")) == [VENDOR]


def test_instances_without_parameters_are_learnt_by_name():
    bare = {Instance(one.name, "any"): one for one in simulated.TILES}

    def measure(problem, instance):
        return simulated.measured(problem, bare[instance])

    report = trained(simulated.dataset(PROBLEMS, measure, tuple(bare))).report
    assert report["efficiency"]["mean"] > 0.93
    assert report["baselines"]["best_single"]["efficiency"]["mean"] < 0.85
    assert "speedup" not in report


def test_parameters_may_have_any_name_and_mixed_values():
    odd = [Instance(f"i{at}", "any", (("<a]$", value),)) for at, value in enumerate(("x", 2, 0.5))]

    def measure(_, instance):
        return Measurement(instance.name, Outcome.OK, 5 + (instance != odd[1]))

    assert first(trained(simulated.dataset(PROBLEMS[:20], measure, odd)), PROBLEMS[0]) == odd[1]


def test_a_handful_of_problems_each_get_their_winner():
    problems = [Problem(16, 64, 4096), Problem(16, 16384, 4096), Problem(8192, 8192, 512)]
    with pytest.warns(UserWarning, match="none is held out"):
        report = trained(simulated.dataset(problems)).report
    assert (report["scored_on"], report["efficiency"]["min"]) == ("training", 1)


@pytest.mark.parametrize("problem", [Problem(0, 0, 0), Problem(*[2**40] * 4)])
@EITHER_KIND
def test_one_problem_and_one_instance_of_any_size(problem, compact):
    run = trained(simulated.dataset([problem], instances=[VENDOR]), NO_SPLIT, compact)
    assert first(run, Problem(5, 6, 7)) == VENDOR


def test_counts_settle_a_conflict():
    # The tree cannot tell these apart: they differ only in where the rows of C start.
    twins = [Problem(64, 1, 64), Problem(64, 1, 64, alignment=(16, 16, 16))]
    pair = Instance("a", "any"), Instance("b", "any")

    def measure(problem, instance):
        return Measurement(instance.name, Outcome.OK, 5 + (pair[twins.index(problem)] != instance))

    for hot, winner in zip(twins, pair, strict=True):
        run = trained(simulated.dataset(twins, measure, pair, {hot: 100}), NO_SPLIT, compact=True)
        assert first(run, hot) == winner


def test_a_dataset_of_failures_is_refused():
    def measure(_, instance):
        return Measurement(instance.name, Outcome.CRASHED, None)

    with pytest.raises(InputError, match="no usable timing"):
        trained(simulated.dataset(PROBLEMS[:3], measure))


def test_public_inductor_timings(shared):
    training, test = (
        load([shared / f"datasets/inductor_h100_{part}.csv.gz"]) for part in ("train", "test")
    )
    report = evaluate(test, train(training, H100, SPLIT, TrainingSettings()).file)
    efficiency = report["efficiency"]
    assert report["first_choice_untimed"] < 0.2  # most of its instances were timed on few shapes
    assert efficiency["mean"] >= 0.98
    assert efficiency["p10"] >= 0.95
