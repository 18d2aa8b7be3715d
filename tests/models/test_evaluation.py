import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.problem import Problem, Variant
from gemmpick.dataset import Measurement, Outcome
from gemmpick.kernels.dense.operation import shape_class
from gemmpick.models.evaluation import evaluate
from gemmpick.models.scoring import quantile
from gemmpick.models.timings import Timings
from gemmpick.report.wording import evaluation_scope
from gemmpick.selector.cards import H100, named
from gemmpick.selector.file import SelectorFile, Tree
from tests.models import simulated

A, B = Instance("a", "any"), Instance("b", "any")
ONE, TWO = Problem(64, 64, 64), Problem(8, 64, 64, layout="rr")


def ranking(*instances, gpu=H100, **about):
    order = tuple(range(len(instances)))
    return SelectorFile(gpu, instances, Tree(), (order,), order, about)


def timings(times, counts=None):
    """`times[problem][instance]` is the time that chooses, then perhaps the one that scores."""

    def measure(problem, instance):
        if instance in times[problem]:
            return Measurement(instance.name, Outcome.OK, *times[problem][instance])

    return simulated.dataset(times, measure, (VENDOR, A, B), counts)


def test_figures_are_weighted_by_counts():
    times = {ONE: {A: [10], B: [8], VENDOR: [9]}, TWO: {A: [5], B: [6], VENDOR: [20]}}
    report = evaluate(timings(times, {TWO: 3}), ranking(A))
    assert report["efficiency"]["mean"] == pytest.approx(0.95)
    assert report["efficiency"]["min"] == 0.8
    assert report["speedup"]["geomean"] == pytest.approx((0.9 * 4**3) ** 0.25)
    assert report["speedup"]["share_slower"] == 0.25
    assert report["by"]["layout"]["rr"]["speedup"]["geomean"] == pytest.approx(4)
    assert report["by"]["shape_class"]["small"]["efficiency"]["mean"] == 0.8
    assert [(w["problem"], w["picked"], w["tuned"]) for w in report["worst"]] == [
        (str(ONE), "a", "b")
    ]


@pytest.mark.parametrize(
    ("a", "b", "efficiency"),
    [([10, 10], [5, 9], 0.9), ([10, 8], [5, 9], 1), ([10], [5, 7], 0.7), ([5, 12], [9, 6], 1)],
)
def test_the_winner_is_chosen_on_one_timing_and_scored_on_the_other(a, b, efficiency):
    report = evaluate(timings({ONE: {A: a, B: b}}), ranking(A))
    assert report["efficiency"]["mean"] == efficiency
    assert "speedup" not in report


def test_an_untimed_first_choice_gives_way_and_is_counted():
    times = {ONE: {B: [10], VENDOR: [5]}, TWO: {A: [5]}, Problem(1, 1, 1): {VENDOR: [1]}}
    report = evaluate(timings(times), ranking(A, B))
    assert (report["problems"], report["unscored"], report["first_choice_untimed"]) == (2, 1, 0.5)
    assert report["efficiency"]["mean"] == 0.75
    assert evaluate(timings(times), ranking(Instance("c", "any"), A))["first_choice_untimed"] == 1


def test_a_selector_of_other_instances_is_refused():
    with pytest.raises(InputError, match=r"nothing to score.*'b'.*'a'"):
        evaluate(timings({ONE: {A: [1]}}), ranking(B))


def test_a_selector_with_no_split_is_scored_on_its_own_timings_as_training():
    own = timings({ONE: {A: [10], B: [8]}})
    report = evaluate(own, ranking(A, dataset=own.digest()))
    assert (report["scored_on"], report["efficiency"]["mean"]) == ("training", 0.8)


def test_held_out_needs_a_recorded_split():
    with pytest.raises(InputError, match="does not say which problems were held out"):
        evaluate(timings({ONE: {A: [1]}}), ranking(A, split="odd"), held_out_only=True)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (ranking(A, gpu=named("H200")), "for NVIDIA H200, and the timings are of NVIDIA H100"),
        (ranking(A, versions={"torch": "2.9"}), "torch version is 2.9 in the selector but 2.11"),
        (ranking(A, family_digests={"any": "abc"}), "any kernel code is abc"),
    ],
)
def test_other_conditions_than_in_training_are_named(file, message):
    with pytest.warns(UserWarning, match=message):
        evaluate(timings({ONE: {A: [1]}}), file)


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(1, 9)), min_size=1), st.floats(0, 1))
def test_a_count_acts_as_repeats_in_a_quantile(entries, share):
    values, counts = map(np.array, zip(*entries, strict=True))
    expected = np.quantile(np.repeat(values, counts), share)
    assert quantile(values, counts, share) == pytest.approx(expected)


def test_shape_classes():
    examples = {
        "unaligned": Problem(8, 50257, 768),
        "batched": Problem(8, 64, 64, 2),
        "skinny": Problem(32, 4096, 4096),
        "deep": Problem(64, 64, 8192),
        "small": Problem(512, 512, 512),
        "medium": Problem(2048, 2048, 2048),
        "large": Problem(4096, 4096, 4096),
    }
    assert [*map(shape_class, examples.values())] == [*examples]


def test_the_report_says_that_speedups_leave_out_preshuffled_weights():
    variant = Variant("row", "bfloat16", preshuffled=True)
    in_panels = Problem(16, 256, 256, dtype="float8_e4m3fn", variant=variant)
    times = {each: {A: [10], VENDOR: [30]} for each in (ONE, in_panels)}
    assert (
        "the 1 with a preshuffled weight"
        in evaluation_scope(evaluate(timings(times), ranking(A)))[-1]
    )


def test_stored_winners_are_not_scored_on_the_timings_that_chose_them():
    problems = simulated.problems(12)
    learnt = Timings.of(simulated.dataset(problems[:8]))
    file = SelectorFile.plain(H100, learnt.instances, [learnt.vendor])
    file = file._replace(measured=learnt.winners)
    grown = evaluate(simulated.dataset(problems), file)
    assert (grown["problems"], grown["trained_on"]) == (4, 8)
    assert evaluate(simulated.dataset(problems[:5]), file)["scored_on"] == "training"

    def inverted(problem, instance):
        row = simulated.measured(problem, instance)
        return row._replace(time_us=1e4 / row.time_us)

    assert evaluate(simulated.dataset(problems, inverted), file)["problems"] == 12
