"""Whether a problem is served, which `estimate` asks with no torch."""

import subprocess
import sys

import pytest

from gemmpick.core.dtypes import FP8
from gemmpick.core.instance import Instance
from gemmpick.core.problem import Problem
from gemmpick.kernels import operation_named
from gemmpick.selector import cards, installed
from gemmpick.serving import is_worth_a_swap, why_not_served
from tests.conftest import ROOT

LAYER = {"tokens": 2, "top_k": 2, "experts": 4, "hidden": 256, "dtype": FP8}
EXPERTS, BLOCKS = (operation_named(name).problem for name in ("experts", "block_scaled_mm"))
SERVED = Problem(8, 64, 64), EXPERTS(**LAYER, intermediate=128), BLOCKS(m=8, n=16, k=128)


@pytest.mark.parametrize("problem", SERVED, ids=str)
def test_a_card_is_served_only_with_a_selector(problem):
    other, own = cards.named("A100"), installed.of_operation(problem.operation).serving(cards.H100)
    assert why_not_served(problem, cards.H100) is None
    assert why_not_served(problem, cards.H100, own, or_installed=False) is None
    assert "no selector" in why_not_served(problem, cards.H100, or_installed=False)
    assert "no selector" in why_not_served(problem, other) == why_not_served(problem, other, own)
    assert "no selector" in why_not_served(problem, cards.named("H20"))


@pytest.mark.parametrize(
    ("problem", "words"),
    [
        (Problem(8, 64, 1), "outer product"),
        (Problem(8, 64, 64, dtype="int8"), "no kernels for int8"),
        (EXPERTS(**LAYER, intermediate=192), "multiples of 128"),
        (BLOCKS(m=8, n=8, k=128), "multiples of 16"),
    ],
    ids=str,
)
def test_what_no_kernel_runs_is_not_served(problem, words):
    assert words in why_not_served(problem, cards.H100)


def test_asking_loads_neither_torch_nor_triton():
    script = """
import sys
from gemmpick.kernels import OPERATIONS, operation_named
from gemmpick.selector.cards import H100
from gemmpick.serving import why_not_served
for operation in map(operation_named, OPERATIONS):
    why_not_served(operation.sample(1, 0, operation.dtypes)[0], H100)
assert not {"torch", "triton"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    ("rows", "family", "gain", "is_taken"),
    [
        (256, "cublaslt", 1.03, False),
        (256, "cublaslt", 1.05, True),
        (8192, "cublaslt", 1.05, False),
        (8192, "cublaslt", 1.11, True),
        (256, "tma", 1.02, True),
    ],
)
def test_an_engine_swaps_kernels_of_cublaslt_only_for_a_clear_gain(rows, family, gain, is_taken):
    pick = Instance("pick", family)
    assert is_worth_a_swap(Problem(rows, 4096, 4096), pick, 100 * gain, 100) == is_taken
