import inspect

import pytest


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


@pytest.fixture
def taken_over(monkeypatch):
    """As in a process that started with GEMMPICK_AUTOTUNE=1."""
    from triton.runtime.autotuner import Autotuner

    from gemmpick.autotuning import takeover

    monkeypatch.setenv("GEMMPICK_AUTOTUNE", "1")
    monkeypatch.setattr(Autotuner, "run", takeover.replacement_for(inspect.unwrap(Autotuner.run)))


@pytest.fixture
def known_order(monkeypatch):
    """For tests of what is done with the model's order, which must outlive its next training."""
    from gemmpick.autotuning import choice
    from tests.autotuning.known_order import nearest_64_first

    monkeypatch.setattr(choice, "prior_order", nearest_64_first)
