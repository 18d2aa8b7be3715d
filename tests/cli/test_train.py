import json
import os
import socket
import sqlite3
from contextlib import closing

import pytest

from gemmpick import selector
from gemmpick.dataset import load, save
from tests.models import simulated
from tests.servers import served

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
pytest.importorskip("xgboost")
mlflow = pytest.importorskip("mlflow")

ARTIFACTS = {
    "selector.json", "xgboost.ubj", "report.html", "evaluation.json", "model",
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
    assert "baselines.nearest_neighbour.efficiency.p10" in run.data.metrics
    (logged := table.parent / "logged").mkdir()
    mlflow.artifacts.download_artifacts(run_id=report["run_id"], dst_path=logged, tracking_uri=uri)
    assert {path.name for path in logged.iterdir()} == ARTIFACTS
    assert (logged / "selector.json").read_text() == (table.parent / report["selector"]).read_text()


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
    check_logged(f"sqlite:///{tmp_path}/mlflow.db", report, table)


def test_a_real_server_named_by_the_environment(cli, table, tmp_path, server):
    card = "--gpu", "MI300X", "--sms", 304, "--tflops", 1307
    done = cli(
        "train", table, "--json", "--out=a/b.json", *card, env={"MLFLOW_TRACKING_URI": server}
    )
    assert done.returncode == 0, done.stderr
    check_logged(server, json.loads(done.stdout), table)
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
        ("own.parquet --gpu A100", "was measured on NVIDIA H100"),
    ],
)
def test_mistakes_get_one_message(cli, tmp_path, arguments, message):
    save(simulated.dataset(simulated.problems(3)), tmp_path / "own.parquet")
    done = cli("train", *arguments.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr
    assert not (tmp_path / "mlflow.db").exists()
