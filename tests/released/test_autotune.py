"""What `gemmpick.autotune` of release 0.1 stored is still used. It ran in Triton's interpreter."""

import shutil
from pathlib import Path

import pytest
import torch
import triton

from gemmpick import experiments
from tests.conftest import HAS_GPU
from tests.released.autotuned.kernel import made, reference

DATA = Path(__file__).parent / "autotuned" / "data"
STORED_BY = "3.6.0"  # the version of Triton

pytestmark = pytest.mark.skipif(HAS_GPU, reason="the files are for Triton's interpreter")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(shutil.copytree(DATA, tmp_path / "data")))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    [folder] = tmp_path.rglob(f"*-triton-{STORED_BY}")
    folder.rename(folder.with_name(folder.name.replace(STORED_BY, triton.__version__)))


def test_a_stored_key_is_not_timed_until_its_grid_changes():
    kernel, call, timed = made()
    assert call(200, torch.float16).unique().tolist() == [2]
    assert kernel.best_config.kwargs["BLOCK"] == 256 and not timed
    _, call, timed = made(programs=lambda n, block: n // block + 2)
    with pytest.warns(UserWarning, match="saw no such key"):
        call(200, torch.float16)
    assert len(timed) == 3


@pytest.mark.parametrize("is_shipped", [False, True])
def test_a_learnt_selector_picks_as_it_did(tmp_path, is_shipped):
    [path] = tmp_path.rglob("selector-*.json")
    kernel, call, timed = made(selector=path.rename(tmp_path / "own.json") if is_shipped else None)
    for n, block in (33, 64), (100, 64), (222, 256), (500, 256), (950, 1024):
        call(n)
        assert kernel.best_config.kwargs["BLOCK"] == block
    assert not timed


@pytest.mark.skipif(triton.__version__ != STORED_BY, reason="timings are for one Triton")
def test_learning_again_adds_to_the_stored_keys():
    class Watch(experiments.Progress):
        def advance(self, sweep):
            new.append(sweep.problem.as_dict()["n"])

    new, (kernel, call, _) = [], made()
    result = kernel.learn(call, {"n": [100, 5]}, reference=reference, progress=Watch())
    assert new == [5]
    assert result.selector.file.about["training_problems"] > 2
    assert [each.params["SKIPS"] for each in result.selector.rank_for(n=99, top=9)] == [0] * 3
