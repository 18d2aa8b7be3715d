import json

import pytest

from gemmpick.core.instance import Instance
from gemmpick.dataset import load
from gemmpick.selector.cards import H100
from gemmpick.selector.file import SelectorFile, Tree
from tests.models import simulated

pytest.importorskip("xgboost")
pytest.importorskip("mlflow")

TABLE = "m,n,k,instance,time_us\n64,64,64,[red]mine,10\n64,64,64,cublas,8\n"


@pytest.fixture
def evaluate(cli, tmp_path):
    def run(table, instance, *options, trained_on=False, env=None):
        (path := tmp_path / "timings.csv").write_text(table)
        split = {"by": "mnk", "share": 0.5, "seed": 0}
        about = {"dataset": load([path]).digest(), "split": split} if trained_on else {}
        file = SelectorFile(H100, (Instance(instance, "any"),), Tree(), ((0,),), (0,), about)
        (tmp_path / "mine.json").write_text(file.to_json())
        return cli("evaluate", path, "--selector", "mine.json", *options, env=env)

    return run


def test_json_needs_no_heavy_library(evaluate):
    done = evaluate(TABLE, "[red]mine", "--json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    report = json.loads(done.stdout)
    assert (report["problems"], report["efficiency"]["mean"]) == (1, 0.8)
    assert report["speedup"]["geomean"] == pytest.approx(0.8)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pandas" in imported and not imported & {"torch", "xgboost", "mlflow"}


def test_the_worst_problem_is_listed_with_names_as_text(evaluate):
    last_line = evaluate(TABLE, "[red]mine").stdout.splitlines()[-1]
    assert " ".join(last_line.split()) == "64x64x64 rc bfloat16 0.800 [red]mine 10.0 cublas 8.0"


def test_the_training_dataset_is_scored_on_its_held_out_part(evaluate):
    done = evaluate("\n".join(simulated.table(simulated.problems(40))), "torch", trained_on=True)
    scored, count, what = done.stdout.split()[:3]
    assert (scored, what) == ("Scored", "held-out") and 10 < int(count) < 30


@pytest.mark.parametrize(("text", "message"), [(None, "No such file"), ('{"format', "cut off")])
def test_a_bad_selector_gets_one_message(cli, tmp_path, text, message):
    if text:
        (tmp_path / "bad.json").write_text(text)
    done = cli("evaluate", "--selector", "bad.json")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "bad.json" in done.stderr and message in done.stderr


def test_a_report_never_replaces_the_dataset(evaluate, tmp_path):
    done = evaluate(TABLE, "[red]mine", "--report", "timings.csv")
    assert done.returncode == 1 and "is one of the inputs" in done.stderr
    assert (tmp_path / "timings.csv").read_text() == TABLE
