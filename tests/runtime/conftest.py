import logging

import pytest
import torch

import gemmpick
from gemmpick.kernels.card import describe
from gemmpick.problem import VENDOR
from gemmpick.runtime import choice, routes, settings
from gemmpick.selector import Selector
from gemmpick.selector.cards import H100
from gemmpick.selector.file import SelectorFile, Tree
from tests.conftest import HAS_GPU
from tests.runtime.picks import LARGE, SMALL, SMALL_FP8, SMALL_FP32


@pytest.fixture(autouse=True)
def fresh_runtime(monkeypatch):
    monkeypatch.setattr(settings, "current", settings.Settings())
    monkeypatch.setattr(settings, "_warned", set())
    yield
    for state in (choice.warmed, routes.broken, routes._fastest):
        state.clear()


@pytest.fixture
def selector_file():
    """SMALL up to M = 16, LARGE up to 64, and torch above."""
    instances = (VENDOR, *map(settings.instance_of, (SMALL, LARGE, SMALL_FP32, SMALL_FP8)))
    tree = Tree((0, 0), (16.0, 64.0), (~0, ~1), (1, ~2), names=("m",))
    rankings = (1, 2, 3, 4, 0), (2, 1, 3, 4, 0), (0, 2)
    gpu = describe(torch.cuda.current_device()) if HAS_GPU else H100
    return SelectorFile(gpu, instances, tree, rankings, (0, 1, 2, 3, 4), {})


@pytest.fixture
def launches(monkeypatch, selector_file, caplog):
    """Picks come from `selector_file`. Gives the name and problem of each kernel that has run."""
    ran, real = [], routes.runner

    def spying(instance, call, gpu):
        run = real(instance, call, gpu)
        return lambda operands: (ran.append((instance.name, call.problem)), run(operands))

    monkeypatch.setattr(routes, "runner", spying)
    caplog.set_level(logging.INFO, "gemmpick")
    gemmpick.configure(selector=Selector(selector_file))
    return ran
