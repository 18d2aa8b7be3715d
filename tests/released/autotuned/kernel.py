"""The kernel whose timings and selector are in `data`. Their names hash this source."""

import torch
import triton
import triton.language as tl

import gemmpick


@triton.jit
def double(x, y, n, BLOCK: tl.constexpr, SKIPS: tl.constexpr, EVEN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, mask=at < n), mask=at < n - SKIPS)


def made(programs=triton.cdiv, **options):
    """The kernel, its caller, and the list of what was timed in this process."""
    launched, timed = [], []

    def note(given):
        launched.append((given["n"], given["BLOCK"], given["SKIPS"]))

    def clock(launch, quantiles):
        launch()
        timed.append(launched[-1])
        n, block, skips = launched[-1]
        return [1e-4 if skips else 1e-3 * triton.cdiv(n, block) * (1 + block / 64)] * 3

    pairs = (64, 0), (256, 0), (1024, 0), (512, 1)
    configs = [triton.Config({"BLOCK": b, "SKIPS": skips}, pre_hook=note) for b, skips in pairs]
    below = triton.heuristics({"EVEN": lambda given: given["n"] % given["BLOCK"] == 0})(double)
    kernel = gemmpick.autotune(configs, ["n"], do_bench=clock, **options)(below)

    def call(n, dtype=torch.float32):
        y = torch.zeros(n, dtype=dtype)
        kernel[lambda meta: (programs(n, meta["BLOCK"]),)](torch.ones_like(y), y, n)
        return y

    return kernel, call, timed


def reference(n):
    return torch.full((n,), 2.0)
