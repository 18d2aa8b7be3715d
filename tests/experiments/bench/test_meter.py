"""Real worker processes, on the card where there is one and under the interpreter elsewhere."""

import math

import pytest

from gemmpick import kernels
from gemmpick.collect.collector import contenders
from gemmpick.collect.meter import Job
from gemmpick.experiments.bench import guests
from gemmpick.experiments.bench.meter import BenchMeter
from gemmpick.experiments.bench.rows import cell
from gemmpick.problem import VENDOR, Problem, Variant
from tests.collect.faults import GOOD
from tests.experiments.bench.unruly import UnrulyRig
from tests.experiments.peers.problems import FP8, PROBLEMS

PROBLEM = PROBLEMS[0]


@pytest.fixture(scope="module")
def meter():
    with BenchMeter(600, UnrulyRig) as live:
        yield live


def measured(meter, *instances, problem=PROBLEM):
    [sweep] = meter.measure([Job(problem, instances)], math.inf)
    rows = {each.instance: each for each in sweep.measurements}
    assert len(sweep.measurements) == len(instances)
    return [rows[each.name] for each in instances]


def test_each_failure_costs_one_cell(meter):
    expected = {
        "wrong": "wrong", "right": "ok", "idle": "wrong", "unfit": "infeasible",
        "raises": "crashed", "exits": "crashed", "hangs": "timed_out", "allocates": "ok",
    }  # fmt: skip
    rows = measured(meter, VENDOR, GOOD, *map(guests.peer, expected))
    assert [each.outcome for each in rows] == ["ok", "ok", *expected.values()]
    assert [each.detail for each in rows[5:7]] == ["not this one", "OSError: no compiler"]


def test_the_best_right_candidate_is_chosen(meter):
    found = cell(measured(meter, VENDOR, guests.peer("several"))[1])
    candidates = found["candidates"]
    assert [each["outcome"] for each in candidates] == ["wrong", "crashed", "ok", "ok"]
    assert [each["config"]["rank"] for each in candidates] == [0, 1, 2, 3]
    chosen = candidates[found["chosen"]]
    assert chosen["choice_us"] == min(each["choice_us"] for each in candidates[2:])
    assert found["time_us"] == chosen["time_us"] and found["tuning_s"] > 0


def test_a_tuner_finds_nothing_that_an_earlier_one_left(meter):
    for _ in range(2):
        [found] = cell(measured(meter, VENDOR, guests.peer("looks_around"))[1])["candidates"]
        assert (found["config"]["cached"], found["config"]["marked"]) == (0, False)


def test_what_a_tuner_prints_stays_out_of_the_results(meter):
    [found] = cell(measured(meter, VENDOR, guests.peer("looks_around"))[1])["candidates"]
    assert found["config"]["prints_to_stderr"]


def test_guests_get_a_plain_weight(meter):
    variant = Variant("tensor", "bfloat16", preshuffled=True)
    problem = Problem(16, 64, 256, dtype=FP8, variant=variant)
    twin = guests.plain_twin(problem)
    ours, plain = (contenders(each, kernels.space())[-1] for each in (problem, twin))
    visitors = *map(guests.on_plain_weight, (VENDOR, plain)), guests.peer("looks_around")
    rows = measured(meter, ours, *visitors, problem=problem)
    assert ours != plain and [each.outcome for each in rows] == ["ok"] * 4
    assert cell(rows[-1])["candidates"][0]["config"]["weight"] == [256, 64]


def test_a_peer_that_cannot_start_is_missing(meter):
    assert meter.presence("absent") == {"missing": "ImportError: no such module"}
    assert "status 9" in meter.presence("dies")["missing"]
    assert meter.presence("right") == {"version": "1.0"}


def test_the_roofline_has_a_rate_for_each_arithmetic(meter):
    names = {"float16", "float32", "float32 tf32", FP8, f"{FP8} fast_accum"}
    assert set(meter.roofline(PROBLEMS).tflops) == names
