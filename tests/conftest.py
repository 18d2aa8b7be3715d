import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parent.parent
# For a child process: this checkout, then any packages that only the variable gives the parent.
PYTHONPATH = os.pathsep.join(filter(None, (str(ROOT), os.getenv("PYTHONPATH"))))
HAS_GPU = Path("/dev/nvidiactl").exists() and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
if not HAS_GPU:
    # Triton reads this when a kernel is defined, so it is set before any test module loads.
    os.environ["TRITON_INTERPRET"] = "1"
os.environ.pop("MLFLOW_REGISTRY_URI", None)  # no test may write to a real registry

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_make_parametrize_id(val, argname):
    # A gzip header holds the time, and xdist stops where two workers name a test differently.
    return argname if isinstance(val, bytes) else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a CUDA card")


@pytest.fixture(scope="session")
def shared():
    """Third-party sample files, which live beside the checkout and not in it."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("the third-party sample files are not beside this checkout")
    return folder


@pytest.fixture
def gluon_is_available(monkeypatch):
    """As on a card, for a test that lists instances and runs none."""
    monkeypatch.setattr("gemmpick.kernels.common.family.INTERPRETED", False)


@pytest.fixture
def library_is_available(monkeypatch):
    """As with cuBLASLt on a card, for a test that chooses among its kernels and runs none."""
    monkeypatch.setattr("gemmpick.kernels.backends.cublaslt_plan.is_available", lambda: True)


@pytest.fixture
def library_is_absent(monkeypatch):
    """For a replay, which has no rows for a sample of cuBLASLt's kernels."""
    monkeypatch.setattr("gemmpick.kernels.backends.cublaslt_plan.is_available", lambda: False)


@pytest.fixture
def only_dense_ships(monkeypatch, tmp_path_factory):
    """As on a card that no shipped selector of the other operations serves."""
    from gemmpick.selector import installed

    folder = tmp_path_factory.mktemp("shipped")
    for path in Path(installed.SHIPPED_FOLDER).glob("*.json"):
        (folder / path.name).symlink_to(path)
    monkeypatch.setattr(installed, "SHIPPED_FOLDER", str(folder))
    monkeypatch.setattr(installed, "of_operation", cache(installed.of_operation.__wrapped__))


@pytest.fixture
def without_transformers(monkeypatch):
    """As in the plain install, where nothing can build a config's model."""
    monkeypatch.setattr("gemmpick.workloads.model_config.recorded.is_possible", lambda: False)


@pytest.fixture
def recorded_here(monkeypatch):
    """A config's model is built in this process, which saves importing transformers each time."""
    pytest.importorskip("transformers")
    from gemmpick.integrations.transformers import meta_device
    from gemmpick.workloads.model_config import recorded

    def layers_of(values, only_experts=False):
        try:
            return meta_device.recorded(json.loads(json.dumps(values)), only_experts)
        except Exception as error:
            raise recorded.UnknownModelError(str(error)) from error

    monkeypatch.setattr(recorded, "layers_of", layers_of)


@pytest.fixture
def cached_for(monkeypatch):
    """Gives the kernels that `gemmpick cache` compiles for a model, with the selectors in use."""
    from gemmpick.runtime import caching, warming

    def cached_for(model, *options):
        cached = set()
        with monkeypatch.context() as patch:
            patch.setattr(caching, "INTERPRETED", False)
            patch.setattr(caching.launcher, "build", lambda: None)
            patch.setattr(caching.settings, "configure", lambda selector: None)
            patch.setattr(warming, "compile_all", lambda these: cached.update(these) or these)
            list(caching.fill([model], ["rc"], ["bfloat16"], None, None, *options))
        return cached

    return cached_for


@pytest.fixture
def cli(tmp_path):
    """Run the real command line in a scratch folder."""

    def run(*arguments, env=None):
        return subprocess.run(
            [sys.executable, "-m", "gemmpick", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": PYTHONPATH} | (env or {}),
            capture_output=True,
            text=True,
            timeout=600,
        )

    return run
