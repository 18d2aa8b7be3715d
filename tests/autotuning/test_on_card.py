"""Both modes of GEMMPICK_AUTOTUNE on a card, with a kernel that is declared as libraries do it."""

import math

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime.autotuner import Autotuner

from tests.autotuning.kernels import DEVICE, how

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("taken_over")]
TOO_LARGE = 256, 4  # a block and its stages, each of which takes 128 KiB
LIKELIEST = [(64, 3), (64, 4), (32, 3), (32, 4), (128, 3), (32, 2), (64, 2), TOO_LARGE]
PAIRS = [*LIKELIEST, (16, 1), (16, 7)]
K = 2048


@triton.jit
def accumulate(a, b, c, bias, k, BLOCK_K: tl.constexpr, HAS_BIAS: tl.constexpr):
    side, inner = tl.arange(0, 128), tl.arange(0, BLOCK_K)
    of_c = c + side[:, None] * 128 + side[None, :]
    total = tl.load(of_c)
    for first in range(0, k, BLOCK_K):
        left = tl.load(a + side[:, None] * k + first + inner[None, :])
        right = tl.load(b + (first + inner[:, None]) * 128 + side[None, :])
        total = tl.dot(left, right, total)
    if HAS_BIAS:
        total += tl.load(bias + side)[None, :]
    tl.store(of_c, total)


class Own(Autotuner):
    def run(self, *args, **kwargs):
        return super().run(*args, **kwargs)


def drivers_clock(launch, quantiles):
    return triton.runtime.driver.active.get_benchmarker()(launch, quantiles=quantiles)


def declared(pairs):
    given = [triton.Config({"BLOCK_K": block}, num_stages=stages) for block, stages in pairs]
    tuner = Own(accumulate, accumulate.arg_names, given, ["k"], None, ["c"], do_bench=drivers_clock)
    return triton.heuristics({"HAS_BIAS": lambda named: named["bias"] is not None})(tuner)


def operands():
    torch.manual_seed(0)
    a, b = (torch.randn(shape, device=DEVICE).half() for shape in ((128, K), (K, 128)))
    return a, b, torch.full((128, 128), 7.0, device=DEVICE)


def assert_added_once(a, b, c, config, bias=None):
    """`c` is right, and has the bits of a plain launch with this config."""
    exact = a.double() @ b.double() + 7 + (0 if bias is None else bias)
    torch.testing.assert_close(c.double(), exact, atol=0.05, rtol=0)
    plain = torch.full_like(c, 7)
    accumulate[1,](a, b, plain, bias, K, HAS_BIAS=bias is not None, **config.all_kwargs())
    assert torch.equal(c, plain)


def checked_call(pairs, bias=None):
    kernel, (a, b, c) = declared(pairs), operands()
    kernel[1,](a, b, c, bias, K)
    assert_added_once(a, b, c, kernel.fn.best_config, bias)
    return kernel.fn


def pair_of(config):
    return config.kwargs["BLOCK_K"], config.num_stages


@pytest.mark.usefixtures("known_order")
def test_the_likeliest_are_timed_and_a_later_process_takes_the_stored_winner():
    tuner = checked_call(PAIRS)
    times = {pair_of(config): own[0] for config, own in tuner.configs_timings.items()}
    assert list(times) == LIKELIEST and how(tuner) == ["timed"]
    assert times[TOO_LARGE] == math.inf
    assert 0 < times[pair_of(tuner.best_config)] == min(times.values()) < 10
    later = checked_call(PAIRS)
    assert later.best_config == tuner.best_config and how(later) == ["stored"]


@pytest.mark.usefixtures("known_order")
def test_a_prediction_that_does_not_fit_falls_to_the_next(monkeypatch):
    monkeypatch.setenv("GEMMPICK_AUTOTUNE", "predict")
    tuner = checked_call([(16, 1), TOO_LARGE], bias=torch.arange(128.0, device=DEVICE))
    assert pair_of(tuner.best_config) == (16, 1) and how(tuner) == ["predicted"]


def test_a_prediction_is_made_inside_a_cuda_graph(monkeypatch):
    monkeypatch.setenv("GEMMPICK_AUTOTUNE", "predict")
    eager = checked_call(PAIRS)  # loads the binary
    kernel, (a, b, c), graph = declared(PAIRS), operands(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel[1,](a, b, c, None, K)
    graph.replay()
    assert kernel.fn.best_config == eager.best_config and how(kernel.fn) == ["predicted"]
    assert_added_once(a, b, c, kernel.fn.best_config)


def test_the_models_shortlist_is_timed_and_its_winner_is_right():
    tuner = checked_call(PAIRS)
    assert len(tuner.configs_timings) == 8 and how(tuner) == ["timed"]
