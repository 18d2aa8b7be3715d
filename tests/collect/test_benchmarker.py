"""When the kernels of a large family are checked. Stand-ins for them run on the CPU."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch

from gemmpick.collect.benchmarker import Benchmarker
from gemmpick.collect.source import Job
from gemmpick.core.instance import LARGE_FAMILY, VENDOR, Instance
from gemmpick.core.problem import Problem
from gemmpick.dataset import Dataset, Setup
from gemmpick.dataset.baselines import baselines_of
from gemmpick.kernels.backends.plan import TorchPlan
from gemmpick.kernels.common.family import Family
from gemmpick.kernels.dense.operands import vendor_product
from gemmpick.kernels.dense.space import SPACE
from gemmpick.selector.cards import H100

PROBLEM = Problem(8, 8, 8, dtype="float32")
MANY = [Instance(f"k{us}", "many", (("us", us),)) for us in range(1, LARGE_FAMILY + 2)]
FASTEST, SLOW = MANY[0], MANY[11]
SPLITTING = Instance("splitting", "many", (("us", 50), ("split_k", 2)))


class Card(Benchmarker):
    """An instance takes its `us`, and writes nothing while that number is in `broken`."""

    device = torch.device("cpu")

    def __init__(self):
        self.setup, self.broken, self._last_us = Setup(H100, {}, "made up"), set(), 0
        self.timer = SimpleNamespace(calibrate=lambda calls: None, stopwatch=self._stopwatch)

    def plan(self, params, call, gpu):
        self._last_us = params["us"]
        return TorchPlan(lambda x: params["us"] in self.broken or vendor_product(x, False))

    def _stopwatch(self, calls):
        return partial(float, self._last_us)

    def clock(self):
        return 0, False

    def wrong_on(self, problem):
        rows = self.sweep(Job(problem, (*MANY[:12], SPLITTING))).measurements
        assert len(rows) == 13
        return {row.instance for row in rows if row.outcome == "wrong"}


@pytest.fixture
def card(monkeypatch):
    card = Card()
    monkeypatch.setitem(SPACE.families, "many", Family("many", MANY, card.plan))
    return card


def test_each_binary_is_checked_until_it_has_been_right(card):
    card.broken = {12}
    assert card.wrong_on(PROBLEM) == card.wrong_on(PROBLEM._replace(m=9)) == {SLOW.name}
    card.broken = set()
    assert not card.wrong_on(PROBLEM)
    card.broken = {12}
    assert not card.wrong_on(PROBLEM._replace(m=9))
    assert card.wrong_on(PROBLEM._replace(bias=True)) == {SLOW.name}


def test_a_finalist_and_a_kernel_that_splits_k_are_checked_on_every_problem(card):
    assert not card.wrong_on(PROBLEM)
    card.broken = {1, 50}
    assert card.wrong_on(PROBLEM._replace(m=9)) == {FASTEST.name, SPLITTING.name}


def test_torchs_row_names_its_kernel(card, monkeypatch):
    baseline = SPACE.instance_named("cublaslt_144x128x64_c2x1_o3")
    monkeypatch.setattr(SPACE, "baseline", lambda problem: baseline)
    sweep = card.sweep(Job(PROBLEM, (FASTEST, VENDOR)))
    assert [row.instance for row in sweep.measurements if row.detail] == [VENDOR.name]
    assert baselines_of(Dataset.from_sweeps(card.setup, (FASTEST, VENDOR), [sweep])) == [baseline]
