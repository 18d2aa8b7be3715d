"""What `tune` of 0.1.0 left in the data folder, after two runs for dense GEMM on an H200.

MLflow's database is too large to keep, so the registry is made again here, as it was then. A
logged model lacks its copy of gemmpick's source, since an installed gemmpick is used first.
"""

import json
import shutil

import pandas as pd
import pytest

from gemmpick import selector
from tests.released.stored import HERE, picks_of

MODEL = "gemmpick-nvidia-h200-132sm"
INSTALLED = "selectors/nvidia-h200-132sm.json"
FIRST_VERSION = HERE / "registry/first_version.json"
SECOND_VERSION = HERE / "data_folder" / INSTALLED
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of other cards and dtypes


@pytest.fixture
def data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    return shutil.copytree(HERE / "data_folder", tmp_path / "gemmpick")


@pytest.fixture
def registry(data_folder):
    client = pytest.importorskip("mlflow").MlflowClient(
        *[f"sqlite:///{data_folder / 'mlflow.db'}"] * 2
    )
    experiment = client.create_experiment("gemmpick", (data_folder / "mlruns").as_uri())
    gpu = json.loads(FIRST_VERSION.read_text())["gpu"]
    client.create_registered_model(MODEL, {"gpu": json.dumps(gpu)})
    for replaced, path in enumerate((FIRST_VERSION, SECOND_VERSION)):
        run = client.create_run(experiment).info
        client.log_text(run.run_id, path.read_text(), "selector.json")
        client.set_terminated(run.run_id)
        tags = {"replaced": str(replaced)}
        client.create_model_version(MODEL, f"{run.artifact_uri}/model", run.run_id, tags)
    client.set_registered_model_alias(MODEL, "champion", "2")
    return client


def rankings(path):
    loaded = selector.load(path)
    return [loaded.rank_for(**key) for key, _, _ in picks_of("tuned")]


def test_the_installed_selector_is_found(data_folder, cli):
    key, names, times = picks_of("tuned")[15]
    options = [f"--{name}={key[name]}" for name in ("layout", "dtype", "batch") if name in key]
    options += ["--bias"] * ("bias" in key)
    done = cli("pick", key["m"], key["n"], key["k"], *options, "--gpu", "H200", "--json")
    shown = json.loads(done.stdout)
    assert (shown["instance"], shown["predicted_us"]) == (names[0], pytest.approx(times[0], 1e-4))


def test_its_registry_is_fetched_from_and_rolled_back(data_folder, registry, command):
    assert rankings(FIRST_VERSION) != rankings(SECOND_VERSION)
    (installed := data_folder / INSTALLED).unlink()
    command("fetch", "--gpu", "H200")
    assert rankings(installed) == rankings(SECOND_VERSION)
    command("rollback", "--gpu", "H200")
    assert rankings(installed) == rankings(FIRST_VERSION)
    assert int(registry.get_registered_model(MODEL).aliases["champion"]) == 1


@pytest.mark.parametrize("name", ["dense", "grouped_mm"])
def test_a_logged_model_predicts_as_it_did(name, tmp_path):
    mlflow = pytest.importorskip("mlflow")
    for stored, place in {
        f"registry/{name}.MLmodel": "MLmodel",
        "registry/gemmpick_loader.py.txt": "code/gemmpick_loader.py",
        f"selectors/{name}.json": "data/selector.json",
    }.items():
        (tmp_path / place).parent.mkdir(exist_ok=True)
        shutil.copy(HERE / stored, tmp_path / place)
    keys, names, times = zip(*(row for row in picks_of(name) if row[2]), strict=True)
    picked = mlflow.pyfunc.load_model(tmp_path).predict(pd.DataFrame(keys))
    assert list(picked.instance) == [each[0] for each in names]
    assert list(picked.predicted_us) == pytest.approx([each[0] for each in times], rel=1e-4)
