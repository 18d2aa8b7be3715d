import json
import signal
from contextlib import nullcontext

import pytest

from gemmpick import selector
from gemmpick.dataset import Measurement, Outcome, Setup, Sweep
from gemmpick.selector.cards import H100

pytest.importorskip("transformers")
from benchmarks import estimate
from tests.collect.replay import NoLibrary


class SlowerCard(NoLibrary):
    """Every instance takes a quarter longer than predicted. The time is up after `most` jobs."""

    setup = Setup(H100, {}, "test")

    def __init__(self, most):
        self.most = most

    def measure(self, jobs, deadline):
        for job in jobs[: self.most]:
            problem = job.problem
            options = {"layout": problem.layout, "dtype": problem.dtype, "bias": problem.bias}
            rows = []
            for each in job.instances:
                us = 1.25 * selector.predict(*problem[:3], instance=each, gpu=H100, **options)
                rows.append(Measurement(each.name, Outcome.OK, us, us))
            yield Sweep(problem, tuple(rows))
        if self.most < len(jobs):
            signal.raise_signal(signal.SIGALRM)


@pytest.mark.usefixtures("gluon_is_available", "library_is_available")
@pytest.mark.parametrize(("most", "steps", "partial"), [(1000, 24, False), (2, 1, True)])
def test_errors_are_reported_and_replayed(monkeypatch, tmp_path, most, steps, partial):
    monkeypatch.setattr("gemmpick.bench.source.BenchSource", lambda: nullcontext(SlowerCard(most)))
    live, replayed = tmp_path / "live.json", tmp_path / "replayed.json"
    estimate.main(["--json", str(live)])
    estimate.main(["--replay", str(live), "--json", str(replayed)])
    report = json.loads(live.read_text())
    assert len(report["steps"]) == steps
    assert report.get("partial", False) == partial
    for step in report["steps"]:
        assert (step["timed"] < 0.999) == partial
        expected = {"speedup": 0, "torch_us": -0.2, "picked_us": -0.2}
        assert step["error"] == pytest.approx(expected, abs=0.001)
    assert json.loads(replayed.read_text())["steps"] == report["steps"]
