"""A kernel that adds one in place, and clocks for it."""

import torch
import triton
import triton.language as tl

from gemmpick import autotuning
from tests.conftest import HAS_GPU

DEVICE = "cuda" if HAS_GPU else "cpu"


@triton.jit
def add_one(x, n, extra=None, BLOCK: tl.constexpr = 0, EVEN: tl.constexpr = False):
    tl.static_assert(BLOCK != 16)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at, mask=at < n) + 1, mask=at < n)


class Clock:
    """Gives these times in turn."""

    def __init__(self, *times):
        self.times, self.calls = times or (2.0, 1.0), 0

    def __call__(self, launch, quantiles):
        launch()
        self.calls += 1
        return [self.times[(self.calls - 1) % len(self.times)]] * len(quantiles)


def configs(*blocks, **options):
    return [triton.Config({"BLOCK": block}, **options) for block in blocks]


def grid(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def call(kernel, n=100, start=0.0, dtype=torch.float32):
    x = torch.full((n,), start, dtype=dtype, device=DEVICE)
    kernel[grid](x, n)
    return x.unique().tolist()


def timed_by_block(milliseconds, blocks, autotune=triton.autotune, **options):
    """The kernel, whose times are a function of its block, and the list of the timed blocks."""
    launched, timed = [], []

    def clock(launch, quantiles):
        launch()
        timed.append(launched[-1])
        return [milliseconds(launched[-1])] * len(quantiles)

    given = configs(*blocks, pre_hook=lambda arguments: launched.append(arguments["BLOCK"]))
    return autotune(given, ["n"], restore_value=["x"], do_bench=clock, **options)(add_one), timed


def how(kernel):
    """How the config of its last call was chosen, at each key that has that config."""
    return [row.how for row in autotuning.coverage() if row.config is kernel.best_config]
