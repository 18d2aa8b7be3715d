"""Every listed operation goes from a workload to an installed selector, on made-up timings."""

import json
import runpy
from contextlib import nullcontext
from zlib import crc32

import pytest
from typer.testing import CliRunner

from gemmpick import dataset, experiments
from gemmpick.cli import build_app
from gemmpick.collect import opening
from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR
from gemmpick.dataset import Measurement, Outcome, Sweep
from gemmpick.experiments.api import tune as tune_api
from gemmpick.experiments.api.inputs import counts_of
from gemmpick.kernels import DENSE, OPERATIONS, operation_named, shape_of
from gemmpick.selector import Selector, installed
from gemmpick.selector.export import python_module
from gemmpick.tune import user_selectors
from gemmpick.workloads.listing import Listing
from gemmpick.workloads.spreadsheet import write_csv
from tests.collect.replay import NoLibrary
from tests.models.simulated import SETUP
from tests.workloads.configs import BLOCK_FP8, MOE
from tests.workloads.configs import DENSE as DENSE_MODEL

pytestmark = pytest.mark.parametrize("name", [name for name in OPERATIONS if name != DENSE])
GPU = SETUP.gpu
CONFIGS = {"experts": MOE, "block_scaled_mm": DENSE_MODEL | BLOCK_FP8}


class MadeUpCard(NoLibrary):
    """torch takes twice the roofline. The others take from 1 to 2, and each problem's best 1."""

    setup = SETUP

    def __init__(self, operation):
        self._operation, self.jobs = operation, []

    def measure(self, jobs, deadline):
        for job in jobs:
            self.jobs.append(job)
            least = self._operation.roofline_us(job.problem, GPU) + 3
            space = self._operation.space
            best = min(map(self._share, space.contenders(job.problem, space.instances())))
            times = {
                each.name: least * (2 if each == VENDOR else self._share(each) / best)
                for each in job.instances
            }
            rows = tuple(Measurement(name, Outcome.OK, us, us) for name, us in times.items())
            yield Sweep(job.problem, rows, seconds=0.1)

    def roofline(self, problems):
        return None

    @staticmethod
    def _share(instance):
        return 2 if instance == VENDOR else 1 + crc32(instance.name.encode()) % 97 / 100


@pytest.fixture
def card(name, monkeypatch, tmp_path, only_dense_ships):
    made = MadeUpCard(operation_named(name))
    monkeypatch.setattr(opening, "source_per_model", lambda ray, timeout: nullcontext([made]))
    monkeypatch.setattr("gemmpick.bench.source.BenchSource", lambda: nullcontext(made))
    monkeypatch.setattr(dataset, "BUNDLED", tmp_path / "bundled" / "h100.parquet")
    monkeypatch.setattr(tune_api, "_LARGEST_POOL", 60)
    monkeypatch.setattr(tune_api, "_MOST_AUDITED", 30)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.chdir(tmp_path)
    return made


@pytest.fixture
def keys(name):
    operation = operation_named(name)
    return operation.sample(4, 99, operation.dtypes[:1])


@pytest.fixture
def workload(keys, tmp_path):
    with (path := tmp_path / "layers.csv").open("w") as stream:
        listing = Listing.of_counts(dict.fromkeys(keys, 3))
        write_csv(stream, listing.columns, listing)
    return path


def run(*arguments):
    return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False).stdout


def test_a_table_of_keys_is_a_workload_of_its_operation_alone(name, keys, workload):
    assert counts_of(workload, operation=name) == dict.fromkeys(keys, 3)
    assert counts_of([keys[0].as_dict()], operation=name) == {keys[0]: 1}
    assert run("workloads", workload, "--operation", name, "--csv") == workload.read_text()
    with pytest.raises(
        InputError, match=f"no dense problem, but 4 problems for --operation {name}"
    ):
        counts_of(workload)
    workload.write_text(workload.read_text().replace("count", "key_colour"))
    with pytest.raises(InputError, match=r"layers.csv: line 2: .*colour"):
        counts_of(workload, operation=name)


def test_its_instances_are_listed(name):
    listed = run("instances", "--operation", name, "--csv").splitlines()
    assert len(listed) == 1 + len(operation_named(name).space.instances())


def test_collect_train_export_register_and_bench(name, card, keys, workload, tmp_path, monkeypatch):
    run("collect", "--operation", name, "--sample", 90, "--exclude", workload, "--out", "a.parquet")
    collected = dataset.load([tmp_path / "a.parquet"])
    assert len(collected.problems) == 90
    assert not set(map(shape_of, collected.problems)) & set(map(shape_of, keys))

    trained = experiments.train("a.parquet", out="own.json")
    experiments.evaluate("a.parquet", "own.json", report="trained.html")
    assert trained.evaluation.efficiency.mean > 0.9
    assert set(trained.as_dict()["by"]) == set(operation_named(name).groupings)
    assert "Roofline</h2>" in (tmp_path / "trained.html").read_text()
    picks = [trained.selector.pick_for(**key.as_dict()) for key in keys]
    assert all(pick.legality.admits(key) for pick, key in zip(picks, keys, strict=True))
    (tmp_path / "picks.py").write_text(python_module(trained.selector.file, GPU))
    exported = runpy.run_path("picks.py")["pick_for"]
    assert [exported(**key.as_dict()).name for key in keys] == list(map(str, picks))

    with pytest.warns(UserWarning, match=f"no selector of {name}"):
        assert experiments.bench(workload, operation=name).as_dict()["share_vendor"] == 1
    assert name in experiments.register("own.json").name
    run("fetch", "--operation", name, "--gpu", GPU.name)
    options = "--workload", workload, "--peers", "exhaustive", "--report", "live.html", "--json"
    report = json.loads(run("bench", "--operation", name, *options))
    assert [row["instance"] for row in report["results"]] == list(map(str, picks))
    assert report["speedup"]["geomean"] > 1.5 and report["efficiency"]["mean"] > 0.9
    assert "Which family wins" in (tmp_path / "live.html").read_text()

    if config := CONFIGS.get(name):
        own = installed.Installed(user_selectors.path_for(GPU, name).parent)
        monkeypatch.setattr(
            installed, "of_operation", lambda asked: own if asked == name else installed.Installed()
        )
        [step] = experiments.estimate(config, gpu="H100", tokens=16).steps
        assert step.reached == pytest.approx(1) and step.speedup > 1.3
    if name == "experts":
        [step] = experiments.estimate(MOE | BLOCK_FP8, gpu="H100", tokens=16).steps
        down = next(layer for layer in step.layers if "experts.down_proj" in layer.layer)
        assert down.instance and not down.saved_us and "no kernel for fp8" in down.reason


@pytest.mark.parametrize("has_bundled_timings", [False, True])
@pytest.mark.usefixtures("gluon_is_available")
def test_tune_installs_beside_the_dense_selector_and_rolls_back(
    name, card, keys, workload, has_bundled_timings
):
    if has_bundled_timings:
        experiments.collect(f"bundled/{name}/h100.parquet", operation=name, sample=12)
    result = experiments.tune(workload, operation=name, minutes=3).as_dict()
    assert result["promoted"] and result["scored_on"] == "audit"
    assert result["speedup"]["geomean"] > 1.5 and result["workload"]["efficiency"]["min"] == 1
    space, last = operation_named(name).space, card.jobs[-10:]
    legal = max(len(space.contenders(job.problem, space.instances())) for job in last)
    timed = max(len(job.instances) for job in last)
    assert timed == (min(legal, 6) if has_bundled_timings else legal)
    assert result["selector"] == str(user_selectors.path_for(GPU, name))
    assert not user_selectors.path_for(GPU).exists()
    assert Selector(user_selectors.serving(GPU, name)).measured.keys() >= set(keys)

    run("rollback", "--operation", name, "--gpu", GPU.name)
    assert not user_selectors.path_for(GPU, name).exists()


def test_a_short_tune_keeps_the_winners_and_leaves_the_rest_to_torch(name, card, keys, monkeypatch):
    monkeypatch.setattr("gemmpick.tune.budget._LEAST_TO_LEARN", 1e9)
    tuned = experiments.tune(keys[:3], operation=name, minutes=1).selector
    assert [tuned.pick_for(**key.as_dict()) == VENDOR for key in keys] == [False] * 3 + [True]
