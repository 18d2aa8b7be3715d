"""Real worker processes, on the card where there is one and under the interpreter elsewhere."""

import math
import os

import pytest

from gemmpick.bench import comparisons
from gemmpick.bench.peers.isolation import isolated
from gemmpick.bench.rows import cell
from gemmpick.bench.running import BenchScope, bench, sampled
from gemmpick.bench.source import BenchSource
from gemmpick.collect.collector import contenders
from gemmpick.collect.source import Job
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import Problem, Variant
from gemmpick.kernels.dense import families
from gemmpick.report.wording import peer_remarks
from tests.bench.peers.problems import FP8, PROBLEMS
from tests.bench.unruly import FAILS_AHEAD, UnrulyBenchmarker
from tests.collect.faults import GOOD
from tests.kinds import thinned

PROBLEM = PROBLEMS[0]


@pytest.fixture(scope="module")
def source():
    with BenchSource(600, UnrulyBenchmarker, processes=2) as live:
        yield live


def measured(source, *instances, problem=PROBLEM):
    [sweep] = source.measure([Job(problem, instances)], math.inf)
    rows = {each.instance: each for each in sweep.measurements}
    assert len(sweep.measurements) == len(instances)
    return [rows[each.name] for each in instances]


def test_each_failure_costs_one_cell(source):
    expected = {
        "wrong": "wrong", "right": "ok", "idle": "wrong", "unfit": "infeasible",
        "raises": "crashed", "exits": "crashed", "hangs": "timed_out", "allocates": "ok",
    }  # fmt: skip
    rows = measured(source, VENDOR, GOOD, *map(comparisons.peer, expected))
    assert [each.outcome for each in rows] == ["ok", "ok", *expected.values()]
    assert [each.detail for each in rows[5:7]] == ["not this one", "OSError: no compiler"]


def test_the_best_right_candidate_is_chosen(source):
    found = cell(measured(source, VENDOR, comparisons.peer("several"))[1])
    candidates = found["candidates"]
    assert [each["outcome"] for each in candidates] == ["wrong", "crashed", "ok", "ok"]
    assert [each["config"]["rank"] for each in candidates] == [0, 1, 2, 3]
    chosen = candidates[found["chosen"]]
    assert chosen["choice_us"] == min(each["choice_us"] for each in candidates[2:])
    assert found["time_us"] == chosen["time_us"] and found["tuning_s"] > 0


def test_a_tuner_finds_nothing_that_an_earlier_one_left(source):
    for _ in range(2):
        [found] = cell(measured(source, VENDOR, comparisons.peer("looks_around"))[1])["candidates"]
        assert (found["config"]["cached"], found["config"]["marked"]) == (0, False)


def test_what_a_tuner_prints_stays_out_of_the_results(source):
    [found] = cell(measured(source, VENDOR, comparisons.peer("looks_around"))[1])["candidates"]
    assert found["config"]["prints_to_stderr"]


def test_comparisons_get_a_plain_weight(source):
    variant = Variant("tensor", "bfloat16", preshuffled=True)
    problem = Problem(16, 64, 256, dtype=FP8, variant=variant)
    twin = comparisons.plain_twin(problem)
    ours, plain = (thinned(contenders(each, families.space()), 0)[-1] for each in (problem, twin))
    visitors = *map(comparisons.on_plain_weight, (VENDOR, plain)), comparisons.peer("looks_around")
    rows = measured(source, ours, *visitors, problem=problem)
    assert ours != plain and [each.outcome for each in rows] == ["ok"] * 4
    assert cell(rows[-1])["candidates"][0]["config"]["weight"] == [256, 64]


def test_the_cost_of_tuning_is_from_the_problems_on_which_nothing_was_done_ahead(source):
    problems = [Problem(m, 16, 16, dtype="float16") for m in range(1, 11)]
    failed = problems[FAILS_AHEAD - 1]
    with pytest.warns(UserWarning, match=f"could not work ahead on {failed}.*status 9"):
        report = bench(
            source, dict.fromkeys(problems, 1), lambda *_: VENDOR, BenchScope(("inductor",))
        )
    cells = [row["peers"]["inductor"] for row in report["results"]]
    ahead = [each not in (*sampled(problems, 4), failed) for each in problems]
    assert [each["candidates"][0]["config"]["found"] for each in cells] == ahead
    assert [0 < each.get("ahead_s", 0) < each["tuning_s"] for each in cells] == ahead
    figures = report["peers"]["inductor"]
    alone = sum(each["tuning_s"] for each in cells if "ahead_s" not in each)
    assert (figures["compared"], figures["tuning_s"]["total"]) == (10, alone)
    assert peer_remarks(report)[-1].endswith("of the 5 that it tuned alone.")


def test_a_peer_that_cannot_start_is_missing(source):
    assert source.presence("absent") == {"missing": "ImportError: no such module"}
    assert "status 9" in source.presence("dies")["missing"]
    assert source.presence("right") == {"version": "1.0"}


def test_the_roofline_has_a_rate_for_each_arithmetic(source):
    names = {"float16", "float32", "float32 tf32", FP8, f"{FP8} fast_accum"}
    assert set(source.roofline(PROBLEMS).tflops) == names


def test_a_kept_cache_holds_compiled_kernels_and_no_choice(monkeypatch, tmp_path):
    monkeypatch.setenv("GEMMPICK_PEER_CACHE", str(tmp_path))
    with isolated("filled ahead"):
        folders = os.environ["TRITON_CACHE_DIR"], os.environ["TORCHINDUCTOR_CACHE_DIR"]
    assert folders == (str(tmp_path), "filled ahead")


@pytest.mark.gpu
def test_the_worker_asks_the_library(source):
    problem = Problem(600, 4096, 4096)
    baseline = source.baseline(problem)
    assert source.library_has(baseline, problem)
    absent = tuple((baseline.params | {"block_m": 8, "block_n": 8}).items())
    assert not source.library_has(baseline._replace(settings=absent), problem)
