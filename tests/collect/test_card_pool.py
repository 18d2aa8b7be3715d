import math
import os
import threading
import time
from contextlib import nullcontext
from functools import partial

import pytest

from gemmpick.collect import opening
from gemmpick.collect.card_pool import pooled
from gemmpick.collect.live import LiveSource
from gemmpick.collect.outputs import dataset_paths
from gemmpick.collect.source import Job
from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR
from tests.collect.faults import FaultyBenchmarker
from tests.collect.replay import ReplaySource
from tests.dataset.samples import GPU, INSTANCES, SETUP, dataset, problem, sweep

JOBS = [Job(problem(m), INSTANCES) for m in range(1, 41)]
OTHER = SETUP._replace(gpu=GPU._replace(name="NVIDIA A100-SXM4-80GB"))


class Bench(ReplaySource):
    """Keeps what it measured, and raises `error` in place of its third sweep."""

    def __init__(self, setup=SETUP, error=None):
        super().__init__(dataset(*(sweep(m, seconds=0.002) for m in range(1, 41)), setup=setup), 1)
        self.error, self.done = error, []

    def halt(self):
        """Its sweeps are short, so it has nothing to cut off."""

    def measure(self, jobs, deadline):
        for each in super().measure(jobs, deadline):
            if self.error and len(self.done) == 2:
                raise self.error
            self.done.append(each.problem)
            yield each


def pools(*benches):
    return pooled({f"GPU {i}": bench for i, bench in enumerate(benches)})


def test_each_problem_is_measured_whole_on_one_card():
    benches = Bench(), Bench(), Bench()
    with pools(*benches) as [source]:
        sweeps = list(source.measure(JOBS, math.inf))
        assert list(source.measure(JOBS, time.monotonic())) == []
    assert sorted(each.problem.m for each in sweeps) == list(range(1, 41))
    assert all(len(each.measurements) == 3 for each in sweeps)
    assert all(bench.done for bench in benches)
    assert sum(len(bench.done) for bench in benches) == 40


def test_a_lost_cards_work_goes_to_the_others():
    with (
        pools(Bench(error=ConnectionError("gone")), Bench()) as [source],
        pytest.warns(UserWarning, match="GPU 0 is left out.*gone"),
    ):
        measured = [each.problem.m for each in source.measure(JOBS, math.inf)]
    assert sorted(measured) == list(range(1, 41))


@pytest.mark.filterwarnings("ignore:GPU . is left out")
def test_losing_every_card_is_an_error_after_what_was_measured():
    benches, measured = [Bench(error=ConnectionError("gone")) for _ in range(2)], []
    with pools(*benches) as [source], pytest.raises(ConnectionError):
        measured.extend(source.measure(JOBS, math.inf))
    assert len(measured) == 4


def test_closing_halts_a_card_that_is_stuck():
    halted, stuck = threading.Event(), Bench()
    stuck.measure = lambda jobs, deadline: iter(()) if halted.wait(60) else None
    stuck.halt = halted.set
    with pools(stuck, Bench()) as [source]:
        next(source.measure(JOBS, math.inf))
        assert not halted.is_set()
    assert halted.is_set()


def test_one_model_with_other_libraries_is_refused():
    newer = SETUP._replace(versions=SETUP.versions | {"triton": "3.7"})
    with (
        pytest.raises(InputError, match=r"triton version is 3\.6 in GPU 0 but 3\.7 in GPU 1"),
        pools(Bench(), Bench(newer)),
    ):
        pass


def test_every_driver_is_recorded():
    newer = SETUP._replace(versions=SETUP.versions | {"driver": "580"})
    with pytest.warns(UserWarning, match="driver"), pools(Bench(), Bench(newer)) as [source]:
        assert source.setup.versions["driver"] == "570, 580"


def test_one_source_takes_the_most_numerous_model(monkeypatch):
    mixed = pools(Bench(OTHER), Bench(), Bench())
    monkeypatch.setattr(opening, "source_per_model", lambda ray, timeout: mixed)
    with pytest.warns(UserWarning, match="not the NVIDIA A100"), opening.open_source() as source:
        assert source.setup == SETUP


def test_one_card_gets_a_plain_source(monkeypatch):
    monkeypatch.setattr(opening, "_visible_ids", lambda: ["0"])
    monkeypatch.setattr(opening, "LiveSource", nullcontext)
    with opening.open_source(timeout=7) as opened_with:
        assert opened_with == 7


class NamedBenchmarker(FaultyBenchmarker):
    """Needs no card, and reports the one that it was shown."""

    def __init__(self):
        card = os.environ["CUDA_VISIBLE_DEVICES"]
        if card == "GPU-broken":
            raise InputError("it fell off the bus")
        self.setup = SETUP._replace(gpu=GPU._replace(name=card))

    def sweep(self, job):
        return sweep(job.problem.m)

    def is_shared(self):
        return False


def test_each_local_worker_sees_one_card_and_a_broken_one_is_left_out(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, GPU-broken,2,-1")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 3)
    monkeypatch.setattr(opening, "LiveSource", partial(LiveSource, benchmarker=NamedBenchmarker))
    with (
        pytest.warns(UserWarning, match="GPU-broken cannot be used: it fell off"),
        opening.source_per_model(None, 60) as found,
    ):
        assert [source.setup.gpu.name for source in found] == ["2", "5"]
        assert list(found[1].measure([Job(problem(3), (VENDOR,))], math.inf)) == [sweep(3)]


def test_a_model_keeps_its_dataset_when_the_others_leave(tmp_path):
    out = tmp_path / "run.parquet"
    assert dataset_paths(out, [OTHER.gpu]) == [out]
    _, own = dataset_paths(out, [GPU, OTHER.gpu])
    assert own == tmp_path / "run-a100-sxm4-80gb.parquet"
    own.touch()
    assert dataset_paths(out, [OTHER.gpu]) == [own]
    assert len(set(dataset_paths(out, [GPU, GPU._replace(sms=114)]))) == 2
