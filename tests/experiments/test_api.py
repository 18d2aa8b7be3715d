import inspect
import io
import json
import runpy
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pandas as pd
import pytest
from typer.main import get_command
from typer.testing import CliRunner

from gemmpick import Problem, experiments, selector
from gemmpick.cli import build_app
from gemmpick.collect import opening
from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR
from gemmpick.dataset import load
from gemmpick.experiments.api.inputs import dataset_of
from gemmpick.selector import Selector
from gemmpick.selector.cards import H100
from gemmpick.selector.file import SelectorFile, Tree
from tests.bench import replayed
from tests.collect.replay import ReplaySource
from tests.collect.replayed import timings
from tests.conftest import PYTHONPATH, ROOT
from tests.models import simulated

TABLE = pd.read_csv(io.StringIO("\n".join(simulated.table(simulated.problems(40)))))


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", PYTHONPATH)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")


@pytest.fixture
def _trainer():
    pytest.importorskip("xgboost")
    pytest.importorskip("mlflow")


def printed(*arguments):
    words = [*map(str, arguments), "--json"]
    return json.loads(CliRunner().invoke(build_app(), words, catch_exceptions=False).stdout)


def script(source):
    Path("script.py").write_text(source)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "name",
    ["train", "evaluate", "compare", "collect", "tune", "bench", "register", "fetch", "rollback"],
)
def test_a_function_takes_its_commands_options_with_their_defaults(name):
    parameters = inspect.signature(getattr(experiments, name)).parameters
    for option in get_command(build_app()).commands[name].params:
        keyword = option.opts[0].removeprefix("--").replace("-", "_")
        keyword = {"tag": "tags", "from": "start"}.get(keyword, keyword)
        if keyword not in ("json", "datasets", "out") and not option.required:
            assert parameters[keyword].default == option.default, keyword


def test_with_no_extra_it_imports_and_says_what_to_install():
    said = script("""
import sys
for name in "numpy pandas pyarrow torch triton xgboost sklearn mlflow rich typer".split():
    sys.modules[name] = None
from gemmpick import experiments
for call in (experiments.train, lambda: experiments.collect("x.parquet"), experiments.tune):
    try:
        call()
    except ValueError as error:
        print(error)
""")
    of_train, of_collect, of_tune = said.splitlines()
    assert "[train]" in of_train and "[gpu]" in of_collect
    assert "[gpu,train]" in of_tune


def test_a_script_with_no_main_guard_runs_once_though_it_starts_workers():
    said = script("""
import os
from gemmpick.collect.worker import Worker
print("began", flush=True)
print(Worker().call(os.getpid, 120) != os.getpid())
""")
    assert said.split() == ["began", "True"]


def test_a_float_in_a_pandas_table_is_never_ambiguous():
    table = pd.DataFrame({"key_share": [1.125, 1.375], "instance": "a", "time_us": 2.125})
    found = dataset_of([table], None, None)
    assert [key.values for key in found.problems] == [(1.125,), (1.375,)]
    assert list(found.rows["time_us"]) == [2.125, 2.125]


def test_evaluating_needs_no_xgboost():
    script = """
import sys
sys.modules["xgboost"] = None
from gemmpick import dataset, experiments, selector
timings = dataset.BUNDLED.parent / "block_scaled_mm" / dataset.BUNDLED.name
shipped = f"{selector.installed.SHIPPED_FOLDER}/block_scaled_mm/h100.json"
assert experiments.evaluate(timings, shipped).problems
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.usefixtures("_trainer")
def test_a_table_trains_as_its_file_does():
    result = experiments.train(TABLE.set_index(["m", "n", "k"]), gpu="H100")
    assert result.selector.pick(16, 64, 4096).name.startswith("tile16")
    assert result.selector.predict(16, 64, 4096) > 0 and result.evaluation.prediction_error.p90 > 0
    assert result.path is None and not Path("selector.json").exists()
    assert result.evaluation.efficiency.mean > result.evaluation.baselines["vendor"].efficiency.mean

    TABLE.to_csv("timings.csv", index=False)
    own = {"selector": None, "run_id": result.run_id}
    assert printed("train", "timings.csv", "--gpu", "H100") | own == result.as_dict()
    again = experiments.evaluate(TABLE, selector=result.selector)
    assert (again.scored_on, again.efficiency) == ("held_out", result.evaluation.efficiency)
    assert again.as_dict() == printed("evaluate", "timings.csv", "--selector", "selector.json")
    assert experiments.evaluate(load([Path("timings.csv")]), "selector.json").by.keys() == {
        *again.by
    }


@pytest.mark.usefixtures("_trainer")
def test_the_example_goes_from_a_table_to_a_pick(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["table_to_pick.py"])
    names = runpy.run_path(str(ROOT / "examples/table_to_pick.py"))
    [pick] = [line for line in capsys.readouterr().out.splitlines() if line.startswith("pick: ")]
    assert pick.removeprefix("pick: ") in set(names["table"]["instance"])
    assert names["result"].evaluation.efficiency.mean > 0.85


@pytest.mark.usefixtures("_trainer")
def test_a_selector_that_cannot_be_logged_is_not_lost(monkeypatch):
    def refuse(*_, **__):
        raise OSError("the store is full")

    monkeypatch.setattr("mlflow.MlflowClient.log_batch", refuse)
    with pytest.warns(match="assuming an H100's"), pytest.raises(InputError, match="full") as error:
        experiments.train(TABLE)
    assert error.value.result.selector.pick(16, 64, 4096).name.startswith("tile16")


@pytest.mark.usefixtures("_trainer")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: experiments.train(TABLE.drop(columns="k")), "^table 1"),
        (lambda: experiments.train(TABLE, seed=-1), "--seed must be from 0"),
        (lambda: experiments.train({"m": [1]}), "no such file"),
        (lambda: experiments.evaluate(7), "a path or a pandas table, not int"),
        (lambda: experiments.collect("x.parquet", sample=10**7), "--sample must be from 0"),
        (lambda: experiments.bench([(1, 2)]), r"a Problem or \(m, n, k\)"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises((InputError, TypeError), match=message):
        call()


def test_collect_counts_what_it_measured(monkeypatch, library_is_absent):
    monkeypatch.setattr(
        opening, "source_per_model", lambda *_: nullcontext([ReplaySource(timings())])
    )
    first = experiments.collect("a.parquet", workload=timings().problems[:3])
    assert (first.paths, first.measured, first.remaining) == ([Path("a.parquet")], 3, 0)
    assert sum(first.outcomes.values()) == len(load(first.paths).rows)
    rest = experiments.collect("a.parquet", sample=20, minutes=1e-9)
    assert (rest.measured, rest.remaining) == (0, 17)
    assert rest.as_dict() == printed("collect", "--out=a.parquet", "--sample=20", "--minutes=1e-9")


@pytest.mark.parametrize(
    "workload",
    [
        replayed.COUNTS,
        {problem[:3]: calls for problem, calls in replayed.COUNTS.items()},
        [replayed.GAIN] * 100 + [(256, 512, 256)] * 3,
        pd.DataFrame({"m": [16, 256], "n": 512, "k": 256, "count": [100, 3]}),
    ],
    ids=["problems", "shapes", "list", "table"],
)
@pytest.mark.filterwarnings("ignore:.*no (layout|dtype)")
def test_bench_takes_a_workload_in_any_form(monkeypatch, workload):
    opened = nullcontext(replayed.source())
    monkeypatch.setattr("gemmpick.bench.source.BenchSource", lambda: opened)
    mine = Selector(SelectorFile(H100, (replayed.PICK, VENDOR), Tree(), ((0,),), (0, 1), {}))
    result = experiments.bench(workload, selector=mine, peers=["exhaustive"])
    assert (result.wrong, result.speedup.min, result.efficiency.mean) == (0, 0.8, 0.75)
    assert {row["problem"]: row["count"] for row in result.results} == {
        str(Problem(16, 512, 256)): 100,
        str(Problem(256, 512, 256)): 3,
    }


@pytest.mark.usefixtures("_trainer")
def test_compact_gives_a_tree_in_place_of_the_model():
    TABLE.to_csv("timings.csv", index=False)
    assert printed("train", "timings.csv", "--gpu", "H100", "--compact")["efficiency"]["mean"] > 0.8
    assert not selector.load("selector.json").file.models


@pytest.mark.usefixtures("_trainer")
def test_a_table_of_winners_gets_a_hit_rate_and_no_efficiency():
    winners = TABLE.sort_values("time_us").groupby(["m", "n", "k", "layout"]).head(1)
    result = experiments.train(winners, gpu="H100")
    assert result.evaluation.efficiency is None and "nearest" in result.evaluation.hit_rate
    with pytest.raises(InputError, match="not only winners"):
        experiments.evaluate(winners, result.selector, report="r.html")


def test_a_later_source_of_timings_wins_whatever_its_form():
    TABLE.assign(time_us=1.0).to_csv("old.csv", index=False)
    TABLE.assign(time_us=2.0).to_csv("new.csv", index=False)
    joined = dataset_of(["old.csv", load([Path("new.csv")])], None, None)
    assert set(joined.rows["time_us"]) == {2}
