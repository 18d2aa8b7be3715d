"""The selector as MLflow's users meet it: a run's model, a server, and the registry."""

import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pandas as pd
import pytest
from typer.testing import CliRunner

from gemmpick import experiments, selector
from gemmpick.cli import build_app
from gemmpick.core.errors import InputError
from gemmpick.selector.cards import H100, named
from gemmpick.selector.installed import SHIPPED_FOLDER, VENDOR_ONLY
from gemmpick.tune import user_selectors
from tests.servers import served

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
mlflow = pytest.importorskip("mlflow")

SHIPPED, TREE = (
    Path(SHIPPED_FOLDER, "h100.json"),
    Path(__file__).parents[1] / "released/selector.json",
)
ROWS = [
    {"m": 16, "n": 50257, "k": 768},
    {"m": 64, "n": 64, "k": 32, "batch": 4096, "layout": "rr", "dtype": "float16"},
    {"m": 5, "n": 4096, "k": 4096, "bias": True, "alignment": [2, 2, 2]},
    {"m": 8, "n": 4096, "k": 4096, "dtype": "float8_e4m3fn", "preshuffled": True},
]
WITHOUT_GEMMPICK = """
import sys
from pathlib import Path
sys.path[:] = [each for each in sys.path if not Path(each, "gemmpick").exists()]
import mlflow, pandas
model = mlflow.pyfunc.load_model(sys.argv[1])
print(*model.predict(pandas.DataFrame({"m": [16], "n": 50257, "k": 768}))["instance"])
print(sys.modules["gemmpick"].__file__)
"""


def expected(rows):
    shipped = selector.load(SHIPPED)
    return [
        {"instance": shipped.pick(**r).name, "predicted_us": shipped.predict(**r)} for r in rows
    ]


def run(*arguments):
    return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("XDG_DATA_HOME", str(folder))
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
        yield folder


@pytest.fixture(scope="module")
def uri(home):
    return f"runs:/{experiments.register(SHIPPED, name='serving').run_id}/model"


@pytest.fixture(scope="module")
def model(uri):
    return mlflow.pyfunc.load_model(uri)


def test_it_picks_and_predicts_as_the_selector_does(model):
    table = pd.DataFrame(ROWS, index=list("abcd")).assign(count=3)
    picked = model.predict(table)
    assert picked.to_dict("records") == expected(ROWS) and list(picked.index) == list("abcd")
    assert model.predict(table[:0]).columns.tolist() == ["instance", "predicted_us"]


def test_parameters_fill_in_for_blank_cells(model):
    picked = model.predict(pd.DataFrame(ROWS[:2]), params={"layout": "cr"})
    assert picked.to_dict("records") == expected([ROWS[0] | {"layout": "cr"}, ROWS[1]])


@pytest.mark.parametrize(
    ("cell", "message"),
    [({"layout": "nt"}, "unknown layout"), ({"bias": "no"}, "bias"), ({"batch": 1.5}, "batch")],
)
def test_a_bad_row_is_named(model, cell, message):
    with pytest.raises(mlflow.MlflowException, match=f"row 1: {message}"):
        model.predict(pd.DataFrame([ROWS[0], ROWS[0] | cell]))


def test_a_tree_gives_picks_and_no_times(home):
    experiments.register(TREE, name="tree")
    picked = mlflow.pyfunc.load_model("models:/tree@champion").predict(pd.DataFrame(ROWS[:1]))
    assert picked["instance"][0] == selector.load(TREE).pick(**ROWS[0]).name
    assert picked["predicted_us"].isna().all()


def test_it_holds_no_pickle_and_loads_where_gemmpick_is_not_installed(uri, home):
    folder = Path(mlflow.artifacts.download_artifacts(uri, dst_path=home / "copy"))
    suffixes = {path.suffix for path in folder.rglob("*")}
    assert suffixes == {"", ".json", ".py", ".txt", ".yaml", ".zip"}
    assert "gemmpick" not in (folder / "requirements.txt").read_text()
    done = subprocess.run([sys.executable, "-c", WITHOUT_GEMMPICK, folder], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    instance, source = done.stdout.decode().splitlines()
    assert instance == expected(ROWS)[0]["instance"] and "gemmpick.zip" in source


def test_mlflow_serves_it(uri, home):
    def answer(rows):
        body = json.dumps({"dataframe_records": rows}).encode()
        request = Request(f"{address}/invocations", body, {"Content-Type": "application/json"})
        with urlopen(request, timeout=60) as response:
            return json.load(response)["predictions"]

    with served(home, "models", "serve", "-m", uri, "--env-manager", "local") as address:
        assert answer(ROWS) == expected(ROWS)
        with pytest.raises(HTTPError) as refusal:
            answer([ROWS[0] | {"dtype": "int3"}])
        assert refusal.value.code == 400 and b"unknown dtype" in refusal.value.read()


def test_a_named_model_is_fetched_and_rolled_back(home):
    name, installed = "it's ours", user_selectors.path_for(H100)
    first = user_selectors.write(VENDOR_ONLY._replace(about={"a?b": 1}), home / "first.json")
    assert json.loads(run("register", first, "--name", name, "--json"))["version"] == 1
    assert "Version 2" in run("register", TREE, "--name", name) and not installed.exists()
    run("fetch", "--name", name)
    assert selector.load(installed).file == selector.load(TREE).file
    run("rollback", "--name", name)
    assert installed.read_bytes() == first.read_bytes()
    assert "uninstalled" in run("rollback", "--name", name) and not installed.exists()

    # Another model's selector for the same card stays installed.
    run("register", first, "--name", name)
    run("register", TREE)
    run("fetch", "--gpu", "H100")
    run("rollback", "--name", name)
    assert selector.load(installed).file == selector.load(TREE).file


def test_a_name_that_does_not_fit_is_refused(uri, home):
    other = user_selectors.write(VENDOR_ONLY._replace(gpu=named("A100")), home / "a100.json")
    mlflow.MlflowClient().create_registered_model("theirs")
    for arguments, cause in [
        (("register", other, "--name", "serving"), "is for the NVIDIA H100"),
        (("register", other, "--name", "theirs"), "not one of gemmpick's"),
        (("register", other, "--name", "a/b"), "a/b"),
        (("fetch", "--name", "serving", "--gpu", "A100"), "not for A100"),
        (("rollback", "--name", "x' OR '1"), "no model is registered as"),
    ]:
        with pytest.raises(InputError, match=cause):
            run(*arguments)
