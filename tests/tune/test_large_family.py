"""Tuning with hundreds of cuBLASLt's kernels, of which each problem gets only some."""

import math
import time

import pytest

pytest.importorskip("xgboost")

from gemmpick.collect.collector import contenders
from gemmpick.collect.source import Job
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import Problem
from gemmpick.dataset import Dataset
from gemmpick.kernels.dense.space import SPACE
from gemmpick.selector import Selector, installed
from gemmpick.selector.cards import H100, named
from gemmpick.selector.file import SelectorFile
from gemmpick.tune import tuning, user_selectors
from gemmpick.tune.budget import Budget
from gemmpick.tune.candidate import candidate, overlaid
from gemmpick.tune.sweep_store import InstanceSpace
from tests.collect.faults import GOOD
from tests.collect.made_up import MadeUpCard

H200 = named("H200")
PROBLEMS = [Problem(1024 + 8 * at, 2048, 256 + 64 * at) for at in range(70)]
LARGE = [x for x in SPACE.families["cublaslt"].instances if x.legality.admits(PROBLEMS[0])][:600]
TUNED = InstanceSpace([VENDOR, GOOD, *LARGE], SPACE.digests())


def request(seconds=60):
    card = MadeUpCard(H100)
    jobs = [Job(each, tuple(contenders(each, TUNED.instances))) for each in PROBLEMS[:6]]
    known = Dataset.from_sweeps(card.setup, TUNED.instances, card.measure(jobs, math.inf))
    budget = Budget(time.monotonic(), seconds)
    return tuning.TuneRequest({}, PROBLEMS[6:30], PROBLEMS[30:], TUNED, [known], budget)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, library_is_available):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr(Budget, "allows_full_audit", lambda self, problems: False)


def test_a_short_run_samples_the_family_and_trusts_what_a_like_card_has_checked():
    asked, said = request(600), []
    measured = tuning.measure(card := MadeUpCard(H200), asked, said.append)
    assert "the 100 likeliest" in said[0]
    assert {len(each.measurements) for each in measured.audit} == {102}
    assert {len(each.measurements) for each in measured.guided} == {14}
    timed = {each for job in card.jobs for each in job.instances}

    def ranked_untimed(capability):
        setup = measured.setup._replace(gpu=H200._replace(capability=capability))
        brief = asked._replace(budget=Budget(0, 1))
        file = candidate(measured._replace(setup=setup), brief, installed.VENDOR_ONLY).file
        user_selectors.install(file)
        return set(Selector(file).ranking(PROBLEMS[0])) - timed

    assert ranked_untimed(100) == set()
    assert ranked_untimed(90) == set(LARGE) - timed != set()
    # The new selector finds others likely, and the audit is not taken again for that.
    tuning.measure(card := MadeUpCard(H200), asked._replace(known=[], pool=[]), said.append)
    assert card.jobs == []


@pytest.mark.parametrize("is_old_narrow", [False, True])
def test_joining_two_selectors_allows_no_form_that_one_has_not_checked(is_old_narrow):
    wide = LARGE[0]
    bounds = (*wide.legality.bounds, ("bias", 0, 0))
    narrow = wide._replace(legality=wide.legality._replace(bounds=bounds))
    old, new = (
        SelectorFile.plain(H100, [x], [0]) for x in (narrow, wide)[:: 1 if is_old_narrow else -1]
    )
    [joined] = overlaid(old, new, [("rc", "bfloat16")]).instances
    for problem in (PROBLEMS[0], PROBLEMS[0]._replace(dtype="float16")):
        assert joined.legality.admits(problem)
        assert not joined.legality.admits(problem._replace(bias=True))
