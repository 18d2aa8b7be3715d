"""tools/guided_collection.py, which adds most of the bundled problems."""

from collections import Counter

import pytest

from gemmpick.collect import benchmarker
from gemmpick.collect.source import Job
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import Problem
from gemmpick.dataset import BUNDLED, load
from gemmpick.kernels.dense import families
from gemmpick.models.split import Split
from gemmpick.selector.cards import H100
from tests.collect.faults import FAMILY, FaultyBenchmarker, WallClock
from tools import guided_collection


def test_it_adds_no_held_out_or_excluded_shape():
    excluded = {each.sizes[:3] for each in guided_collection.sampled(200, 0, (), H100)}
    problems = guided_collection.sampled(200, 0, excluded, H100)
    shapes = {each.sizes[:3] for each in problems}
    assert len(shapes) == len(problems) > 190 and shapes.isdisjoint(excluded)
    assert not Split().held_out(problems).any()
    assert Counter(each.dtype for each in problems)["float8_e4m3fn"] == 40


def test_a_job_has_torch_a_few_legal_instances_and_any_that_has_never_run():
    whole, unseen = load([BUNDLED]), "tiled_64x64x16_s3_w4_fp32"
    is_float32 = [at % 20 == 0 and x.dtype == "float32" for at, x in enumerate(whole.problems)]
    rows = whole.rows
    known = whole.where(rows["problem"].map(is_float32.__getitem__) & (rows["instance"] != unseen))
    problems = [Problem(100 * side, 520, 264, dtype="float32") for side in range(1, 9)]
    jobs = guided_collection.guided_jobs(known, problems, H100, 0)
    for job in jobs:
        assert job.instances[0] == VENDOR and 5 <= len(job.instances) <= 11
        assert all(each.legality.admits(job.problem) for each in job.instances)
    assert unseen in {each.name for job in jobs for each in job.instances}


@pytest.mark.parametrize(("rounds", "timings"), [(None, 1 + 2 + 5 + 5), (2, 1 + 2 + 2 + 2)])
def test_a_job_can_ask_for_fewer_rounds(rounds, timings, monkeypatch):
    monkeypatch.setitem(families.FAMILIES, "faulty", FAMILY)
    monkeypatch.setenv("MEASURING", "")
    monkeypatch.setattr(benchmarker, "calls_for", lambda _: 1)
    card, taken = FaultyBenchmarker(), []
    card.timer = WallClock()
    card.timer.stopwatch = lambda calls: lambda: taken.append(1) or 10.0
    card.sweep(Job(Problem(8, 8, 8), (VENDOR,), rounds=rounds))
    assert len(taken) == timings
