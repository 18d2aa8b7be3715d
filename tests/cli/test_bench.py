import json
import signal
import subprocess
import sys
from contextlib import nullcontext

import pytest

from gemmpick.bench.comparisons import peer
from gemmpick.cli import main
from gemmpick.core.instance import VENDOR
from gemmpick.dataset import Outcome
from gemmpick.selector.cards import H100
from gemmpick.selector.file import SelectorFile, Tree
from tests.bench.replayed import GAIN, LOSS, PICK, source
from tests.conftest import ROOT

WORKLOAD = "m,n,k,layout,dtype,count\n16,512,256,rc,bf16,100\n256,512,256,rc,bf16,3\n"
WITHOUT_THE_TRAINER = """
import contextlib, sys
sys.modules.update(xgboost=None, mlflow=None, sklearn=None)
import gemmpick.cli, tests.bench.replayed as replayed
import gemmpick.bench.source as live
live.BenchSource = lambda: contextlib.nullcontext(replayed.source())
gemmpick.cli.main()
"""


@pytest.fixture
def arguments(tmp_path):
    workload, selector = tmp_path / "shapes.csv", tmp_path / "mine.json"
    workload.write_text(WORKLOAD)
    selector.write_text(SelectorFile(H100, (PICK, VENDOR), Tree(), ((0,),), (0, 1), {}).to_json())
    return ["bench", "--workload", str(workload), "--selector", str(selector)]


@pytest.fixture
def bench(arguments, monkeypatch, capsys):
    """Gives the exit status, or the message that takes its place, and standard output."""

    def run(*options, failures=(), using=None):
        opened = nullcontext(using or source(*failures))
        monkeypatch.setattr("gemmpick.bench.source.BenchSource", lambda: opened)
        monkeypatch.setattr("sys.argv", ["gemmpick", *arguments, *map(str, options)])
        monkeypatch.setattr("warnings.formatwarning", None)  # main sets it, and this puts it back
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, capsys.readouterr().out

    return run


def test_json_and_a_report_need_no_trainer(arguments, tmp_path):
    pytest.importorskip("matplotlib")
    options = ["--peers", "torch, exhaustive", "--json", "--report", tmp_path / "new" / "r.html"]
    command = [sys.executable, "-c", WITHOUT_THE_TRAINER, *arguments, *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["efficiency"]["mean"], report["total_us"]["picked"]) == (0.75, 1150)
    assert "shapes.csv" in options[-1].read_text(encoding="utf-8")


def test_the_table_lists_the_worst_first(bench):
    status, out = bench()
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert status == 0 and "all 2 1.265x 0.800x 2.000x 50.0% 0%" in lines
    assert lines[-2:] == [f"{LOSS} {PICK} 50.0 40.0 0.8", f"{GAIN} {PICK} 10.0 20.0 2.0"]


def test_a_wrong_result_fails_the_run_and_keeps_the_figures(bench):
    status, out = bench("--json", failures=[(LOSS, PICK, Outcome.WRONG)])
    assert status.startswith("error: ") and f"{LOSS}, {PICK}: <b>off by 3" in status
    assert json.loads(out)["wrong"] == 1


def test_a_run_with_no_right_result_still_writes_its_report(bench, tmp_path):
    pytest.importorskip("matplotlib")
    failures = [(problem, PICK, Outcome.WRONG) for problem in (GAIN, LOSS)]
    status, out = bench("--report", tmp_path / "r.html", failures=failures)
    assert "no right result" in status and "2 wrong" in out
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "No right result on 2 of 2 problems" in page and "<img" not in page


def test_a_closed_pipe_does_not_lose_the_report(bench, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.setattr("gemmpick.cli.progress.print_json", lambda report: sys.exit(1))
    assert bench("--json", "--report", tmp_path / "r.html") == (1, "")
    assert "saved" in (tmp_path / "r.html").read_text(encoding="utf-8")


def interrupted(number, after):
    made = source()
    whole = made.measure

    def measure(jobs, deadline):
        yield from whole(jobs[:after], deadline)
        try:
            signal.raise_signal(number)
        finally:
            signal.raise_signal(number)  # a second one, while the first is being handled

    made.measure = measure
    return made


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_an_interrupted_run_gives_what_it_has(bench, number):
    before = signal.getsignal(number)
    status, out = bench("--json", using=interrupted(number, after=1))
    report = json.loads(out)
    assert (status, report["partial"], report["unmeasured"]) == (128 + number, True, 1)
    assert [row["speedup"] for row in report["results"]] == [2]
    assert signal.getsignal(number) == before


@pytest.mark.parametrize("after", [0, 1])
def test_the_table_and_the_page_of_an_interrupted_run_say_so(bench, tmp_path, after):
    pytest.importorskip("matplotlib")
    options = "--peers", "cublaslt,exhaustive", "--report", tmp_path / "r.html"
    status, out = bench(*options, using=interrupted(signal.SIGINT, after))
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert status == 130 and all("These figures are partial" in each for each in (out, page))


def test_an_unknown_peer_is_refused(bench):
    status, out = bench("--peers", "torch,cutlass")
    assert status.startswith("error: unknown peer 'cutlass': use torch, cublaslt, ") and not out


@pytest.mark.filterwarnings("ignore:.* is missing")
def test_the_table_of_peers(bench):
    status, out = bench("--peers", "all", failures=[(LOSS, peer("inductor"), Outcome.TIMED_OUT)])
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert status == 0 and "nvmmh missing" in lines
    assert "cublaslt 2 0 0.894x 0.500x 1.414x 21.7% 19.4% 0.0200 s 0.0400 s" in lines
    assert f"inductor timed out on 1 of 2, such as {LOSS}: <b>off by 3" in lines


def test_a_sample(bench):
    report = json.loads(bench("--sample", 1, "--json")[1])
    assert (report["problems"], report["sampled_from"]) == (1, 2)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("", "is a folder"),
        ("shapes.csv", "one of the inputs"),
        ("shapes.csv/r", "cannot be written"),
    ],
)
def test_a_bad_report_path_is_refused_before_the_run(bench, tmp_path, name, cause):
    pytest.importorskip("matplotlib")
    status, out = bench("--report", tmp_path / name)
    assert cause in status and not out


def test_only_the_report_needs_matplotlib(bench, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    status, out = bench("--report", tmp_path / "r.html")
    assert "pip install matplotlib" in status and not out
    assert bench()[0] == 0


def test_no_gpu_gives_one_message(cli, arguments):
    done = cli(*arguments, "--json", env={"CUDA_VISIBLE_DEVICES": ""})
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "no NVIDIA GPU" in done.stderr


@pytest.mark.gpu
def test_on_a_card(cli, arguments):
    done = cli(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    rows = json.loads(done.stdout)["results"]
    assert [row["outcome"] for row in rows] == ["ok", "ok"]
    assert all(row["roofline_us"] < row[name] for row in rows for name in ("time_us", "torch_us"))
