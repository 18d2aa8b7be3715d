import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import nullcontext
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from gemmpick.cli import build_app
from gemmpick.collect import opening
from gemmpick.core.errors import InputError
from gemmpick.dataset import journal, load
from gemmpick.kernels.dense import families
from tests.collect.replay import ReplaySource
from tests.collect.replayed import TILE, timings
from tests.conftest import ROOT
from tests.dataset.samples import results
from tests.workloads.test_instance_table import entry

pytestmark = pytest.mark.usefixtures("library_is_absent")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.parquet"


@pytest.fixture
def collect(out, monkeypatch):
    """The command in this process, replaying these datasets."""

    def run(*options, stored=None):
        replays = [ReplaySource(each) for each in stored or [timings()]]
        monkeypatch.setattr(opening, "source_per_model", lambda ray, timeout: nullcontext(replays))
        arguments = ["collect", "--sample", "20", "--out", *map(str, (out, *options))]
        return CliRunner().invoke(build_app(), arguments, catch_exceptions=False)

    return run


def started(out, pace, **more):
    """The command in a process group of its own, as under a shell."""
    command = [sys.executable, "-m", "tests.collect.replayed", "collect", "--sample", "20"]
    environment = os.environ | {"PACE": str(pace)}
    more |= {"stderr": subprocess.PIPE, "text": True, "process_group": 0}
    return subprocess.Popen([*command, "--out", out], cwd=ROOT, env=environment, **more)


def await_sweeps(process, out, count):
    pending = journal.beside(out)
    while not pending.exists() or pending.read_bytes().count(b"\n") <= count:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)


def assert_resumes(collect, out):
    saved = len(load([out]).problems)
    assert 0 < saved < 20
    assert f"Measured {20 - saved} problems" in collect().stdout
    assert results(load([out])) == results(timings())
    assert list(out.parent.iterdir()) == [out]


def test_a_second_collector_is_refused_and_a_killed_one_resumes(collect, out):
    with started(out, pace=0.2) as first:
        await_sweeps(first, out, 7)
        first.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(InputError, match="another gemmpick is writing"):
                collect()
        finally:
            first.kill()
    lines = journal.beside(out).read_bytes().splitlines(keepends=True)
    journal.beside(out).write_bytes(b"".join(lines[:7]) + lines[7][: len(lines[7]) // 2])
    out.with_name(f".{out.name}.{first.pid}.tmp").write_bytes(b"PAR1")
    assert len(load([out]).problems) == 6
    assert_resumes(collect, out)


def test_ctrl_c(collect, out):
    # A job that a script started in the background inherits an ignored SIGINT.
    heed = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with started(out, pace=0.3, preexec_fn=heed) as process:
        await_sweeps(process, out, 2)
        os.killpg(process.pid, signal.SIGINT)
        [message] = process.stderr.readlines()
    assert process.returncode == 130
    assert "What was measured is saved" in message
    assert not journal.beside(out).exists()
    assert_resumes(collect, out)


def test_a_disk_that_fills(collect, out):
    with started(out, pace=0.2) as process:
        await_sweeps(process, out, 2)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1000, 1000))
        [message] = process.stderr.readlines()
    assert process.returncode == 1
    assert message.startswith(f"error: {out}: File too large. What was saved so far is kept")
    assert_resumes(collect, out)


def test_no_gpu_is_one_message_and_no_file(cli, tmp_path):
    done = cli("collect", "--out", "d.parquet", env={"CUDA_VISIBLE_DEVICES": ""})
    [message] = done.stderr.splitlines()
    assert done.returncode == 1
    assert message.startswith("error: no NVIDIA GPU is visible")
    assert not list(tmp_path.iterdir())


def test_an_instance_table_adds_its_tiles_and_only_they_are_measured(collect, out, tmp_path):
    table = tmp_path / "instances.cpp"
    wide = entry(block_m="16").replace('"32"', '"512"')
    table.write_text(",".join([wide, wide, entry(block_m="96")]))
    collect(stored=[timings(tiles=True)])
    before = set(load([out]).instances)
    done = collect("--instances", table, stored=[timings(tiles=True)])
    assert "2 distinct tiles" in done.output
    assert "1 of them are left out" in done.output
    added = set(load([out]).instances) - before
    assert "tiled_16x512x16_s3_w2" in added
    assert added <= {each.name for each in set(families.space([TILE])) - set(families.space())}


def test_each_gpu_model_gets_a_dataset(collect, out):
    other = replace(timings(), gpu=timings().gpu._replace(name="NVIDIA L4"))
    assert "Measured 40 problems" in collect(stored=[timings(), other]).stdout
    for name, stored in (("out-test-card.parquet", timings()), ("out-l4.parquet", other)):
        saved = load([out.with_name(name)])
        assert (saved.gpu, results(saved)) == (stored.gpu, results(stored))
    assert "nothing new" in collect(stored=[other]).stdout
    assert not out.exists()


def test_a_spent_budget_says_what_remains(collect):
    assert "20 remain" in collect("--minutes", "1e-9").stdout


@pytest.mark.parametrize(
    ("option", "value"), [("--minutes", "0"), ("--minutes", "nan"), ("--layout", "nt")]
)
def test_a_bad_option_is_named(collect, option, value):
    with pytest.raises(InputError, match=value):
        collect(option, value)
