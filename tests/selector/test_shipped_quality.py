"""How well each shipped selector picks, on bundled timings that it was not trained on."""

from pathlib import Path
from typing import NamedTuple

import pytest

pytest.importorskip("xgboost")

from gemmpick import dataset, experiments, selector
from gemmpick.kernels import operation_named
from gemmpick.kernels.dense.space import SPACE
from gemmpick.models.evaluation import evaluate, scored_part
from gemmpick.selector.installed import SHIPPED_FOLDER
from tests.released.stored import HERE as RELEASED


class Floor(NamedTuple):
    """Just under the measured figures. Raise it when a selector improves."""

    problems: int
    mean: float
    p10: float
    share_slower: float  # at most, of picks that are over 5% slower than torch


FLOORS = {
    "h100": Floor(567, 0.980, 0.935, 0.019),
    "h200": Floor(298, 0.985, 0.951, 0.022),
    "120sm": Floor(85, 0.981, 0.963, 0.024),
    "block_scaled_mm/h100": Floor(66, 0.995, 0.988, 0),
    "block_scaled_mm/h200": Floor(57, 0.994, 0.976, 0),
    "experts/h100": Floor(158, 0.988, 0.965, 0),
    "experts/h200": Floor(77, 0.981, 0.945, 0),
    "experts_training/h200": Floor(67, 0.992, 0.975, 0),
    "grouped_gradient/h200": Floor(128, 0.988, 0.965, 0.008),
    "grouped_mm/h100": Floor(107, 0.988, 0.961, 0.010),
    "grouped_mm/h200": Floor(57, 0.984, 0.964, 0),
    "low_rank_update/h200": Floor(90, 0.997, 0.995, 0),
    "vllm_block_scaled_mm/h200": Floor(97, 0.994, 0.99, 0.021),
    "vllm_experts/h200": Floor(187, 0.980, 0.938, 0.011),
    "vllm_scaled_mm/h200": Floor(120, 0.992, 0.975, 0.017),
}
# Only on the audit sets have the likeliest 600 of cuBLASLt's kernels been timed.
AUDIT_SETS = {"h200": "h200_audit", "120sm": "114sm_audit"}


def timings_of(name):
    return dataset.BUNDLED.parent / f"{AUDIT_SETS.get(name, name)}.parquet"


def shortfalls(result, floor):
    is_met = {
        "problems": result.problems >= floor.problems,
        "mean": result.efficiency.mean >= floor.mean,
        "p10": result.efficiency.p10 >= floor.p10,
        "share_slower": result.speedup.share_slower <= floor.share_slower,
    }
    return [figure for figure, met in is_met.items() if not met]


def test_every_shipped_selector_has_a_floor():
    paths = Path(SHIPPED_FOLDER).rglob("*.json")
    assert {str(path.relative_to(SHIPPED_FOLDER).with_suffix("")) for path in paths} == set(FLOORS)


@pytest.mark.parametrize("name", FLOORS)
def test_it_picks_well_on_problems_that_it_never_saw(name):
    shipped = selector.load(Path(SHIPPED_FOLDER, f"{name}.json"))
    result = experiments.evaluate(timings_of(name), shipped, held_out=name not in AUDIT_SETS)
    assert shortfalls(result, FLOORS[name]) == [], result
    # Or else the pick would be scored by the time of the next instance in its ranking.
    assert name == "h100" or result.as_dict()["first_choice_untimed"] == 0


def test_no_weight_gradient_of_the_first_seed_is_slower_than_torch():
    name, operation = "grouped_gradient/h200", operation_named("grouped_gradient")
    timed, drawn = dataset.load([timings_of(name)]), set(operation.sample(200, 1, operation.dtypes))
    timed = timed.where(timed.rows["problem"].map(lambda at: timed.problems[at] in drawn))
    result = experiments.evaluate(timed, Path(SHIPPED_FOLDER, f"{name}.json"), held_out=True)
    assert shortfalls(result, Floor(11, 0.969, 0.85, 0)) == [], result


def test_a_borrowed_selector_is_scored_with_the_sms_of_the_card_that_was_timed():
    path, timings = Path(SHIPPED_FOLDER, "120sm.json"), timings_of("78sm_audit")
    result = experiments.evaluate(timings, path)
    assert shortfalls(result, Floor(84, 0.978, 0.944, 0.024)) == []
    with pytest.warns(UserWarning, match="the selector is for"):
        with_its_own_sms = evaluate(dataset.load([timings]), selector.load(path).file)
    assert with_its_own_sms["efficiency"]["mean"] < result.efficiency.mean - 0.01


def test_the_h100s_untimed_first_choices_are_all_sampled_kernels():
    """Its dataset has every Triton instance on a held-out problem, and few of cuBLASLt's."""
    shipped = selector.load(Path(SHIPPED_FOLDER, "h100.json"))
    scores = scored_part(dataset.load([dataset.BUNDLED]), shipped.file, True).scores(shipped.file)
    untimed = scores.where(scores.first != scores.picked).timings
    assert len(untimed.problems) <= 0.2 * len(scores)
    for problem, baseline in zip(untimed.problems, untimed.baselines, strict=True):
        assert SPACE.is_sampled(shipped.ranking(problem, top=1, baseline=baseline)[0]), problem


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("name", "poor"), [("h200", "dense"), ("grouped_mm/h200", "grouped_mm")])
def test_a_selector_trained_on_few_timings_falls_short(name, poor):
    result = experiments.evaluate(timings_of(name), RELEASED / f"selectors/{poor}.json")
    assert {"mean", "p10"} <= set(shortfalls(result, FLOORS[name])), result
