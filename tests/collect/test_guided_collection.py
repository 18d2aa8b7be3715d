"""tools/guided_collection.py, which adds most of the bundled problems."""

import math
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest

from gemmpick.collect import benchmarker
from gemmpick.collect.source import Job
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import Problem
from gemmpick.dataset import Recorder, load
from gemmpick.kernels.dense import families
from gemmpick.kernels.dense.operation import OPERATION
from gemmpick.kernels.dense.space import SPACE
from gemmpick.models.split import Split
from gemmpick.models.timings import legal_pairs
from gemmpick.selector.cards import H100
from gemmpick.selector.predictor import Scored
from tests.collect.faults import FAMILY, FaultyBenchmarker, WallClock
from tests.collect.made_up import MadeUpCard
from tools import guided_collection
from tools.guided_collection import FORMS, INSTANCES


def at_random(problems, shortlist=None):
    legal = legal_pairs(problems, INSTANCES)
    log_us = np.where(legal, np.random.default_rng(0).random(legal.shape), np.inf)
    # The later a problem, the more the learners disagree on it.
    return Scored(log_us, log_us, legal * np.arange(len(problems))[:, None])


GUIDE = SimpleNamespace(predicted=at_random, gpu=H100._replace(tflops=1e9, bandwidth_gbs=1e9))


def new_problems(count, excluded=()):
    return list(islice(guided_collection.new_problems(0, set(excluded), H100), count))


def test_it_adds_no_held_out_or_excluded_shape():
    excluded = {each.sizes[:3] for each in new_problems(200)}
    problems = new_problems(200, excluded)
    shapes = {each.sizes[:3] for each in problems}
    assert len(shapes) == 200 and shapes.isdisjoint(excluded)
    assert not Split().held_out(problems).any()


def test_a_job_has_torch_and_more_kernels_where_the_model_is_unsure():
    problems = [Problem(100 + rows, 2048, 1024) for rows in range(20)]
    jobs = guided_collection.likely_jobs(problems, 0.05, GUIDE, 0)
    for job in jobs:
        assert job.instances[0] == VENDOR
        assert all(each.legality.admits(job.problem) for each in job.instances)
    assert 25 < len(jobs[0].instances) < len(jobs[-1].instances) - 15 < 50


def test_the_census_times_every_kernel_in_every_form_that_it_takes():
    timed = {
        (instance.name, OPERATION.binary_form(job.problem))
        for job in guided_collection.census_jobs(set(), GUIDE, 0)
        for instance in job.instances
    }
    for form in FORMS:
        for instance in filter(SPACE.is_sampled, INSTANCES):
            takes_bias = ("bias", 0, 1) in instance.legality.bounds
            if form.kind in instance.legality.kinds and (takes_bias or not form.bias):
                assert (instance.name, OPERATION.binary_form(form)) in timed


def test_an_audit_set_gets_the_likeliest_in_its_own_file_and_is_not_trained_on(
    tmp_path, monkeypatch
):
    card, path, audit = MadeUpCard(), tmp_path / "training.parquet", tmp_path / "audit.parquet"
    first, *audited = new_problems(3)  # the rounds would begin with these
    for file, problems in ((path, [first]), (audit, audited)):
        with Recorder(file, card.setup, INSTANCES, SPACE.digests()) as recorder:
            for sweep in card.measure([Job(each, (VENDOR,)) for each in problems], math.inf):
                recorder.add(sweep)
    monkeypatch.setattr(guided_collection, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1))
    monkeypatch.setattr(guided_collection, "guide_from", lambda *_: GUIDE)
    monkeypatch.setattr(guided_collection, "_ROUND_PROBLEMS", 5)
    one_round, _census, last = guided_collection.steps_for(path, audit, (), 100, 0)
    assert guided_collection.collect(card, path, [one_round, last]) == []

    training, test = load([path]), load([audit])
    assert len(training.problems) == 6 and set(training.problems).isdisjoint(audited)
    assert set(test.problems) == set(audited)
    for sweep in test.sweeps():
        legal = legal_pairs([sweep.problem], INSTANCES) & guided_collection.IS_SAMPLED
        assert len(sweep.measurements) == 1 + min(600, legal.sum())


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
