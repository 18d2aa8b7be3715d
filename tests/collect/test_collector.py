import math
from types import SimpleNamespace

import pytest

from gemmpick.collect.collector import collect, contenders
from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import Problem
from gemmpick.dataset import load
from gemmpick.kernels.dense import families
from gemmpick.kernels.dense.space import SPACE
from tests.collect import replay
from tests.collect.replay import ReplaySource
from tests.collect.replayed import COUNTS, PROBLEMS, timings
from tests.dataset.samples import results

pytestmark = pytest.mark.usefixtures("library_is_absent")
TOO_LARGE = Problem(131072, 131072, 131072)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.parquet"


def run(out, counts=COUNTS, deadline=math.inf, pace=0):
    """Gives the jobs that the source was asked for."""
    jobs = []
    collect(ReplaySource(timings(), pace), counts, families.space(), out, deadline, jobs.extend)
    return jobs


def test_everything_is_measured_once(out):
    jobs = run(out, COUNTS | {PROBLEMS[0]: 7})
    assert all(VENDOR in job.instances and job.finalists == ("torch",) for job in jobs)
    saved = load([out])
    assert results(saved) == results(timings())
    assert saved.counts[saved.problems.index(PROBLEMS[0])] == 7
    assert saved.code.items() <= SPACE.digests().items()
    assert run(out) == []


def test_a_changed_family_alone_is_measured_again(out, monkeypatch):
    run(out)
    changed = SPACE.digests() | {"swapped": "changed"}
    monkeypatch.setattr(SPACE, "digests", lambda: changed)
    assert {each.family for job in run(out) for each in job.instances} == {"swapped"}
    assert results(load([out])) == results(timings())
    assert run(out) == []


def test_the_budget_stops_a_run_that_the_next_one_finishes(out, monkeypatch):
    """On a clock that only the replay moves."""
    slept = []
    clock = SimpleNamespace(monotonic=lambda: sum(slept), sleep=slept.append)
    monkeypatch.setattr(replay, "time", clock)
    run(out, deadline=6.5, pace=1)
    assert len(load([out]).problems) == sum(slept) == 7
    assert len(run(out)) == 13
    assert results(load([out])) == results(timings())


def test_a_problem_too_large_is_named_and_the_rest_measured(out):
    with pytest.warns(UserWarning, match="131072x131072x131072 .* too large for the 80 GiB"):
        assert len(run(out, {TOO_LARGE: 1} | COUNTS)) == 20


@pytest.mark.parametrize(
    ("counts", "cause"),
    [({TOO_LARGE: 1}, "too large"), ({Problem(0, 8, 8): 1}, "empty product"), ({}, "no problems")],
)
def test_nothing_to_measure_is_an_error_that_loses_nothing(out, counts, cause):
    run(out)
    before = out.read_bytes()
    with pytest.raises(InputError, match=cause):
        run(out, counts)
    assert out.read_bytes() == before


def test_a_giant_gets_a_shortlist():
    space = families.space()
    usual, giant = (contenders(Problem(side, side, 8192), space) for side in (4096, 8192))
    assert VENDOR in giant
    assert 1 < len(giant) < len(usual)
    areas = [i.params["block_m"] * i.params["block_n"] for i in giant if "block_m" in i.params]
    assert min(areas) == 128 * 128
