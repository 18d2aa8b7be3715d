"""A driver that refuses queries, as on a MIG slice."""

import pynvml
import pytest

from gemmpick.collect import benchmarker, nvml, worker
from gemmpick.collect.source import Job
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import Problem
from gemmpick.kernels.dense import families
from tests.collect.faults import FAMILY, FaultyBenchmarker

JOB = Job(Problem(8, 8, 8), (VENDOR,))


def refuse(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setitem(families.FAMILIES, "faulty", FAMILY)
    monkeypatch.setenv("MEASURING", "")
    monkeypatch.setattr(FaultyBenchmarker, "clock", benchmarker.Benchmarker.clock)
    return FaultyBenchmarker()


@pytest.mark.parametrize("prefix", ["GPU", "MIG"])
def test_a_card_and_a_slice_are_found(monkeypatch, prefix):
    def find(uuid):
        return "handle" if uuid == f"{prefix}-12ab" else refuse()

    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", find)
    assert (nvml.handle_of("12ab"), nvml.handle_of("34cd")) == ("handle", None)


def test_timing_goes_on_with_no_clock_reading(monkeypatch, card):
    monkeypatch.setattr(pynvml, "nvmlDeviceGetClockInfo", refuse)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCurrentClocksThrottleReasons", refuse)
    sweep = card.sweep(JOB)
    assert (sweep.sm_mhz, sweep.throttled) == (0, False)
    assert [row.outcome for row in sweep.measurements] == ["ok"]


def test_no_instance_is_blamed_for_a_failure_after_the_timing(monkeypatch, card):
    steps = []
    monkeypatch.setattr(card, "clock", lambda: steps.append(worker._heartbeat[0]) or (0, False))
    card.sweep(JOB)
    assert steps == [worker.NO_STEP]
