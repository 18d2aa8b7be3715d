import json
import os
import socket
import sqlite3
from contextlib import closing

import pytest

from gemmpick import experiments, selector
from gemmpick.core.errors import InputError
from gemmpick.dataset import load, save
from tests.models import simulated
from tests.servers import served

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
pytest.importorskip("xgboost")
mlflow = pytest.importorskip("mlflow")

ARTIFACTS = {
    "selector.json", "xgboost.ubj", "report.html", "evaluation.json", "metrics.json", "model",
    "efficiency.png", "predicted.png", "features.png",
}  # fmt: skip


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    path = tmp_path / "timings.csv"
    path.write_text("\n".join(simulated.table(simulated.problems(40))))
    return path


@pytest.fixture
def unused_port():
    """Held, so that nothing else can listen there."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


@pytest.fixture
def server(tmp_path):
    (folder := tmp_path / "server").mkdir()
    with served(folder, "server", "--backend-store-uri", "sqlite:///server.db") as uri:
        yield uri


def check_logged(uri, report, table):
    client = mlflow.MlflowClient(uri)
    run = client.get_run(report["run_id"])
    assert run.info.status == "FINISHED"
    assert run.data.params["dataset_digest"] == load([table]).digest()
    assert run.data.metrics["efficiency.mean"] == report["efficiency"]["mean"]
    curves = {f"training_error.{learner}" for learner in ("trees", "network")}
    assert 10 <= len(run.data.metrics.keys() - curves) <= 15
    for name in curves:
        history = client.get_metric_history(report["run_id"], name)
        first, *between, last = (each.value for each in sorted(history, key=lambda x: x.step))
        assert 0 < last < first and 10 < len(between) < 50
    [used] = run.inputs.dataset_inputs
    assert used.dataset.name == "timings.csv" and load([table]).digest()[:32] == used.dataset.digest
    assert mlflow.data.get_source(used).uri == str(table)
    (logged := table.parent / "logged").mkdir()
    mlflow.artifacts.download_artifacts(run_id=report["run_id"], dst_path=logged, tracking_uri=uri)
    assert {path.name for path in logged.iterdir()} == ARTIFACTS
    assert (logged / "selector.json").read_text() == (table.parent / report["selector"]).read_text()
    figures = dict(json.loads((logged / "metrics.json").read_text())["data"])
    nearest = report["baselines"]["nearest_neighbour"]["efficiency"]["p10"]
    assert figures["baselines.nearest_neighbour.efficiency.p10"] == pytest.approx(nearest)
    return run


def test_a_table_becomes_a_selector_and_a_run_in_the_working_folder(cli, table, tmp_path):
    done = cli("train", table, "--json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0, done.stderr[-2000:]
    report = json.loads(done.stdout)
    assert report["efficiency"].keys() >= {"mean", "p10", "min"}
    assert report["speedup"]["geomean"] > 1
    assert "assuming an H100's --sms 132" in done.stderr
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "xgboost" in imported and not imported & {"torch", "triton"}
    assert selector.load(tmp_path / "selector.json").pick(16, 64, 4096).name.startswith("tile16")
    run = check_logged(f"sqlite:///{tmp_path}/mlflow.db", report, table)
    assert run.info.run_name == "unnamed GPU, timings.csv"


def test_a_real_server_named_by_the_environment(cli, table, tmp_path, server, monkeypatch):
    card = "--gpu", "MI300X", "--sms", 304, "--tflops", 1307
    labels = "--run-name=May", "--tag=team=a=b", "--tag=git/branch=", "--experiment=our kernels"
    variables = {"MLFLOW_TRACKING_URI": server}
    done = cli("train", table, "--json", "--out=a/b.json", *card, *labels, env=variables)
    assert done.returncode == 0, done.stderr
    run, client = check_logged(server, json.loads(done.stdout), table), mlflow.MlflowClient(server)
    assert run.info.run_name == "May"
    assert (run.data.tags["team"], run.data.tags["git/branch"]) == ("a=b", "")
    assert client.get_experiment(run.info.experiment_id).name == "our kernels"

    path = tmp_path / "a/b.json"
    experiments.register(path, name="ours", tracking_uri=server)
    assert client.get_model_version("ours", "1").run_id == run.info.run_id
    same = experiments.compare(path, f"runs:/{run.info.run_id}", table, tracking_uri=server)
    assert (same.changed, same.b.efficiency.mean) == (0, run.data.metrics["efficiency.mean"])
    with pytest.raises(InputError, match="cannot read runs:/absent from"):
        experiments.compare(path, "runs:/absent", table, tracking_uri=server)

    again = cli("train", table, "--json", f"--from=runs:/{run.info.run_id}", *card, env=variables)
    assert again.returncode == 0, again.stderr
    continued = client.get_run(json.loads(again.stdout)["run_id"])
    assert continued.data.params["start.selector"] == run.data.tags["gemmpick.trained"]

    # The server also serves as the registry of runs that are stored elsewhere.
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", server)
    second = experiments.register(path, name="ours")
    assert client.get_model_version("ours", "2").run_id == second.run_id != run.info.run_id
    fetched = experiments.fetch(name="ours", out=tmp_path / "fetched.json")
    assert (fetched.version, fetched.path.read_text()) == (2, path.read_text())
    assert not (tmp_path / "mlflow.db").exists()
    gpu = selector.load(tmp_path / "a/b.json").file.gpu
    assert (gpu.name, gpu.capability, gpu.sms, gpu.tflops) == ("MI300X", 0, 304, 1307)


def test_a_store_that_fails_after_training_loses_nothing(cli, table, tmp_path):
    uri = f"sqlite:///{tmp_path}/broken.db"
    mlflow.MlflowClient(uri).create_experiment("gemmpick", str(table / "not a folder"))
    done = cli("train", table, "--tracking-uri", uri, env={"MLFLOW_TRACKING_URI": "ignored://"})
    assert done.returncode == 1
    assert "could not log" in done.stderr and "saved in selector.json" in done.stderr
    assert "nearest tuned neighbour" in done.stdout
    assert selector.load(tmp_path / "selector.json").file.about["training_problems"] > 20
    with closing(sqlite3.connect(tmp_path / "broken.db")) as store:
        assert store.execute("select status from runs").fetchall() == [("FAILED",)]


@pytest.mark.parametrize("uri", ["nonsense://x", "sqlite:///.", "http://me:secret@127.0.0.1:{}"])
def test_a_bad_tracking_uri_is_refused_before_training(cli, table, unused_port, uri):
    done = cli("train", table, "--tracking-uri", uri.format(unused_port.getsockname()[1]))
    assert done.returncode == 1
    assert "error: cannot use the MLflow store" in done.stderr
    assert not any(word in done.stderr for word in ("Training on", "Traceback", "secret"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv", "no such file"),
        ("timings.csv --out timings.csv", "is one of the inputs"),
        ("timings.csv --out .", "is a folder"),
        ("timings.csv --out timings.csv/selector.json", "cannot be written"),
        ("timings.csv --split m", "unknown split 'm'"),
        ("timings.csv --holdout nan", "from 0 to 0.9"),
        ("timings.csv --tflops 0", "--tflops must be a positive number"),
        ("timings.csv --tag team", "takes KEY=VALUE"),
        ("timings.csv --tag a,b=c", "cannot be a tag's key"),
        ("timings.csv --experiment=", "needs a name"),
        ("timings.csv --from own.parquet", "not a selector"),
        ("timings.csv --from own.parquet --out own.parquet", "is one of the inputs"),
        ("timings.csv --from own.parquet --search 2", "has learnt the validation shapes"),
        ("own.parquet --gpu A100", "was measured on NVIDIA H100"),
    ],
)
def test_mistakes_get_one_message(cli, tmp_path, arguments, message):
    save(simulated.dataset(simulated.problems(3)), tmp_path / "own.parquet")
    done = cli("train", *arguments.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr
    assert not (tmp_path / "mlflow.db").exists()
