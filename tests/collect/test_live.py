"""Real worker processes, on the card where there is one and under the interpreter elsewhere."""

import math
import os
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest

from gemmpick.collect.live import LiveSource
from gemmpick.collect.source import Job
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import Problem
from gemmpick.kernels.dense import families
from tests.collect import faults
from tests.collect.faults import GOOD, CrowdedBenchmarker, FaultyBenchmarker, faulty
from tests.conftest import HAS_GPU, ROOT

PROBLEM = Problem(129, 129, 64, dtype="float16")
TIMEOUT = 6


@pytest.fixture(scope="module", autouse=True)
def _faulty_family():
    families.FAMILIES["faulty"] = faults.FAMILY
    yield
    del families.FAMILIES["faulty"]


@pytest.fixture(scope="module")
def source():
    with LiveSource(TIMEOUT, FaultyBenchmarker) as live:
        yield live


def outcomes(source, *instances):
    [sweep] = source.measure([Job(PROBLEM, instances)], math.inf)
    rows = {each.instance: each for each in sweep.measurements}
    assert len(rows) == len(sweep.measurements)
    assert all((each.time_us is not None) == (each.outcome == "ok") for each in rows.values())
    return [rows[each.name].outcome for each in instances]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except FileNotFoundError:
        return False


def hung(folder):
    return [int(note.name.removeprefix("hung-")) for note in folder.glob("hung-*")]


def test_an_earlier_instance_cannot_hide_a_gap(source):
    assert outcomes(source, GOOD, faulty("skips_last_tile"), VENDOR) == ["ok", "wrong", "ok"]


def test_a_tile_too_large_for_shared_memory(source):
    tile = {"block_m": 256, "block_n": 256, "block_k": 128, "stages": 4, "warps": 8}
    huge = families.space([tile])[-1]
    assert outcomes(source, huge, GOOD) == ["infeasible", "ok"]


@pytest.mark.parametrize(
    "fault",
    [
        "exits",
        "exhausts_the_host",
        "fails_to_compile",
        pytest.param("illegal_access", marks=pytest.mark.gpu),
    ],
)
def test_a_crash_costs_one_row(source, fault):
    assert outcomes(source, GOOD, faulty(fault), VENDOR) == ["ok", "crashed", "ok"]


def test_a_fault_of_the_compile_cache_is_retried(source):
    assert outcomes(source, faulty("compiles_on_retry")) == ["ok"]
    assert (faults.note_folder() / "tried").exists()


def test_running_out_of_memory_costs_one_row(source):
    assert outcomes(source, GOOD, faulty("exhausts_the_card"), VENDOR) == ["ok", "infeasible", "ok"]


def test_a_full_compile_cache_is_laid_to_no_instance(source, monkeypatch):
    with pytest.raises(OSError, match="No space left"):
        outcomes(source, GOOD, faulty("fills_the_cache"))
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=4096))
    with pytest.raises(OSError, match="no room left for compiling"):
        outcomes(source, GOOD, faulty("fails_to_compile"))


@pytest.mark.parametrize(
    ("benchmarker", "expected"), [(FaultyBenchmarker, 0), (CrowdedBenchmarker, 1)]
)
def test_another_process_on_the_card_is_warned_of_once(benchmarker, expected):
    """With no card, NVML fails in the first benchmarker."""
    if HAS_GPU and not expected:
        pytest.skip("the other tests' workers are on the card")
    with LiveSource(60, benchmarker) as live, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert outcomes(live, VENDOR) == outcomes(live, VENDOR) == ["ok"]
    assert sum("another process is using" in str(each.message) for each in caught) == expected


def test_hangs_time_out_and_leave_no_process(source):
    stuck = faulty("hangs_in_compile"), faulty("hangs_in_launch")
    assert outcomes(source, *stuck, GOOD) == ["timed_out", "timed_out", "ok"]
    pids = hung(faults.note_folder())
    assert len(pids) == 2 and not any(map(is_running, pids))


@pytest.mark.parametrize("fault", ["hangs_in_compile", "hangs_in_launch"])
def test_the_deadline_ends_stuck_work_and_blames_no_instance(fault):
    """The timeout is an hour, so only the deadline can end this."""
    with LiveSource(3600, FaultyBenchmarker) as live:
        jobs = [Job(PROBLEM, (faulty(fault),))]
        assert list(live.measure(jobs, time.monotonic() + 1)) == []
    assert not any(map(is_running, hung(faults.note_folder())))


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_an_ended_collector_leaves_no_worker(tmp_path, ending):
    script = (
        "from tests.collect.test_live import *\n"
        "families.FAMILIES['faulty'] = faults.FAMILY\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "with LiveSource(3600, FaultyBenchmarker) as it: outcomes(it, faulty('hangs_in_launch'))"
    )
    environment = os.environ | {"FAULT_NOTES": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, env=environment) as parent:
        while not hung(tmp_path):
            assert parent.poll() is None
            time.sleep(0.1)
        parent.send_signal(ending)
    for _ in range(300):
        if not is_running(*hung(tmp_path)):
            return
        time.sleep(0.1)
    pytest.fail("the worker outlived its parent")
