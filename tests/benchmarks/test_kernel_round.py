import math
import os
import subprocess
import sys
from importlib import import_module

import pytest

from benchmarks import suites
from gemmpick.collect.live import LiveSource
from gemmpick.core.problem import Problem
from gemmpick.dataset import Measurement, Outcome, Sweep, load
from gemmpick.kernels.backends import cublaslt_plan
from gemmpick.models.split import Split
from gemmpick.selector.cards import H100
from tests.collect.faults import FaultyBenchmarker
from tests.conftest import PYTHONPATH, ROOT

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT / "benchmarks")
    kernel_round = import_module("kernel_round")
ROUNDS = kernel_round.ROUNDS


@pytest.mark.parametrize(
    ("name", "family"),
    [("small", "simt"), ("few-rows", "gemv"), ("last-wave", "cublaslt"), ("fp8", "preshuffled")],
)
def test_each_candidate_gets_problems_that_no_test_set_has(name, family):
    kind = "rc", ROUNDS[name].dtype
    whole = kernel_round.candidates_named([family])
    candidates = [each for each in whole if kind in each.legality.kinds][-2:]
    assert candidates
    problems = kernel_round.sampled(ROUNDS[name]._replace(candidates=candidates), 0)
    results = (each for suite in suites.SUITES for each in suites.results(suite))
    shapes = {each["problem"].split()[0] for each in results}
    assert not shapes & {str(each).split()[0] for each in problems}
    assert not Split().held_out(problems).any()
    for instance in candidates:
        assert sum(map(instance.legality.admits, problems)) >= 10, instance


def sweeps_of(**instances):
    """For each instance and problem: a time, a pair of times, an outcome, or None."""

    def row(name, value):
        if isinstance(value, Outcome):
            return Measurement(name, value, None)
        return Measurement(name, Outcome.OK, *(value if isinstance(value, tuple) else [value] * 2))

    return [
        Sweep(
            Problem(64 + at, 64, 64),
            tuple(row(*x) for x in zip(instances, values, strict=True) if x[1]),
        )
        for at, values in enumerate(zip(*instances.values(), strict=True))
    ]


def test_a_place_takes_three_wins_that_are_repeated_and_no_others():
    candidates = {
        "shadowed": [8, 8, 8, 20, 20, 20],
        "lucky": [(5, 10)] * 3 + [(10, 5)] * 3,
        "narrow": [9.8] * 6,
        "twice": [20, 20, 20, 20, 9, 9],
        "wrong": [1, 1, 1, 1, 1, Outcome.WRONG],
        "rare": [None] * 5 + [1],
        "second": [20, 20, 20, 8, 8, 8],
        "first": [5, 5, 5, 20, 20, 20],
    }
    sweeps = sweeps_of(torch=[12] * 6, present=[10] * 6, **candidates)
    _, *table, failure, before, after = kernel_round.report(sweeps, list(candidates), H100)
    assert [" ".join(line.split()) for line in table] == [
        "first 6 3 2.000 earns a place",
        "second 6 3 1.250 earns a place",
        "shadowed 6 3 1.250 adds nothing to those above",
        "lucky 6 0 - too few wins",
        "narrow 6 0 - too few wins",
        "twice 6 2 1.111 too few wins",
        "wrong 5 5 10.000 failed",
        "rare 1 1 10.000 too few problems",
    ]
    assert failure == "wrong failed on 1, first: wrong on 69x64x64 rc bfloat16"
    assert "1.200x torch's" in before and f"{12 / math.sqrt(5 * 8):.3f}x torch's" in after


def test_torch_has_to_be_beaten_too():
    sweeps = sweeps_of(torch=[5] * 3, present=[10] * 3, new=[7] * 3)
    assert "too few wins" in kernel_round.report(sweeps, ["new"], H100)[1]


def test_a_round_with_no_timing_says_so():
    assert kernel_round.report([], ["new"], H100) == ["No problem was timed."]


def test_a_round_is_checked_timed_and_kept(tmp_path, capsys):
    small, out = (
        ROUNDS["small"]._replace(
            candidates=kernel_round.candidates_named(["single_step"]), present=1
        ),
        tmp_path / "a.parquet",
    )
    with LiveSource(benchmarker=FaultyBenchmarker) as source:
        kernel_round.run(small, [Problem(9, 7, 50, dtype="float16")], source, math.inf, out)
    printed, [sweep] = capsys.readouterr().out, load([out]).sweeps()
    assert printed.startswith("1 of 1 problems") and "failed" not in printed
    assert ("nvmath" in printed) != cublaslt_plan.is_available()
    scored = {row.instance for row in sweep.measurements if row.score_us}
    assert len(scored) == 3 and scored > {"torch", "single_step_64x64x64_s1_w4"}


@pytest.mark.parametrize(
    ("candidate", "cause"), [("warp_specialised", "no NVIDIA GPU"), ("warp", "there is no family")]
)
def test_it_says_why_it_cannot_run(candidate, cause):
    variables = {"PYTHONPATH": PYTHONPATH, "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, kernel_round.__file__, "fp8", candidate]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith(cause)
