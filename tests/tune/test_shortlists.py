"""A workload's winners, in replay on the H200's audit set, which no selector was trained on."""

import time
from pathlib import Path

import pytest

from gemmpick import selector
from gemmpick.collect.choosing import Chooser
from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR
from gemmpick.dataset import BUNDLED, Measurement, Outcome, load
from gemmpick.models.scoring import Scores
from gemmpick.models.timings import Timings, columns_in
from gemmpick.selector.cards import named
from gemmpick.selector.installed import SHIPPED_FOLDER
from gemmpick.tune import shortlists
from gemmpick.tune.budget import Budget
from gemmpick.tune.sweep_store import InstanceSpace
from tests.collect.replay import ReplaySource

SHIPPED = selector.load(Path(SHIPPED_FOLDER, "h200.json"))


class Card(ReplaySource):
    """Its time is up after so many passes."""

    def __init__(self, dataset, passes):
        super().__init__(dataset)
        self.asked, self._passes = [], passes

    def measure(self, jobs, deadline):
        self.asked.append(jobs)
        jobs = jobs if len(self.asked) <= self._passes else []
        for job, sweep in zip(jobs, super().measure(jobs, deadline), strict=False):
            # The stored sample of a large family may have left out some that are asked for.
            absent = set(map(str, job.instances)) - {row.instance for row in sweep.measurements}
            rows = (Measurement(name, Outcome.INFEASIBLE, None) for name in sorted(absent))
            yield sweep._replace(measurements=(*sweep.measurements, *rows))


@pytest.fixture(scope="module")
def held_out():
    return load([BUNDLED.with_name("h200_audit.parquet")])


@pytest.fixture
def measure(held_out, tmp_path, monkeypatch, gluon_is_available, library_is_available):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    space = InstanceSpace(list(held_out.instances.values()), held_out.family_digests())

    def run(problems, passes, seconds=600):
        card, budget = Card(held_out, passes), Budget(time.monotonic(), seconds)
        timed = shortlists.measure(card, dict.fromkeys(problems, 1), space, budget, lambda _: None)
        return timed.fastest_instances, card.asked

    return run


def test_timing_the_first_three_closes_most_of_the_gap_to_tuned(held_out, measure):
    truth = Timings.of(held_out).usable()
    found, asked = measure(truth.problems, passes=1)
    assert max(len(job.instances) for job in asked[0]) == 4
    for job in asked[0]:
        assert {VENDOR, *SHIPPED.ranking(job.problem, top=1)} <= {*job.instances}
    winners = columns_in(truth.instances, [found[each] for each in truth.problems])
    aided, unaided = Scores(truth, winners, winners), Scores.of_selector(truth, SHIPPED.file)
    assert 1 - aided.efficiency.mean() < 0.4 * (1 - unaided.efficiency.mean())


def test_a_later_run_widens_the_search_and_repeats_nothing(held_out, measure):
    problems = [each for each in held_out.problems if each.dtype == "bfloat16"][:30]
    measure(problems, passes=1)
    found, asked = measure(problems, passes=3)
    assert asked[0] == [] and {len(job.instances) for job in asked[1]} == {13}
    best = Timings.of(held_out).usable().fastest_instances
    assert found == {each: best[each] for each in problems}


def test_a_card_with_no_selector_starts_from_the_h100s_ranking(held_out):
    a100 = named("A100")
    space = [each for each in held_out.instances.values() if each.legality.fits(a100)]
    problem = next(each for each in held_out.problems if each.dtype == "bfloat16" and each.m > 64)
    h100 = selector.load(Path(SHIPPED_FOLDER, "h100.json"))
    ranked = [each for each in h100.ranking(problem) if each in space and each != VENDOR]
    assert shortlists.shortlist(Chooser(space, a100), problem, 3).instances == (VENDOR, *ranked[:3])


def test_a_spent_budget_says_what_to_do(held_out, measure):
    with pytest.raises(InputError, match="--minutes"):
        measure(held_out.problems[:3], passes=3, seconds=0)
