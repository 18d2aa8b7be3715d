"""Checks and times our three quantisers of block-scaled inputs against vLLM's. It needs vLLM.

python benchmarks/vllm_quantisers.py
"""

import statistics
from importlib import import_module
from itertools import product

import torch

import gemmpick
from gemmpick.collect.timing import SpacedTimer
from gemmpick.kernels.card import describe

ROWS, LENGTHS = (1, 64, 256, 2048), (2560, 7168)
TIMED_CALLS = 8
CALLS = "plain", "rounded", "gated", "normed", "normed with a residual"


def call_of(call, rows, length, by_columns, dtype, device):
    """A function that runs the op, and the values, scales and residual that it writes."""
    random = torch.Generator().manual_seed(0)
    x, residual, weight = (
        torch.randn(shape, generator=random).to(device, dtype)
        for shape in ((rows, length * (1 + (call == "gated"))), (rows, length), (length,))
    )
    x[rows // 2 :][:1, :128] = 0
    out = torch.zeros(rows, length, device=device).to(torch.float8_e4m3fn)
    scales = torch.zeros(length // 128, rows, dtype=torch.float32, device=device).t()
    scales = scales if by_columns else scales.contiguous()

    def run():
        if call == "gated":
            torch.ops._C.silu_and_mul_per_block_quant(out, x, scales, 128, None, by_columns)
        elif call.startswith("normed"):
            rest = None, residual if "residual" in call else None, 128, by_columns
            torch.ops._C.rms_norm_per_block_quant(out, x, weight, scales, 1e-6, *rest)
        else:
            rest = 1e-10, -448.0, 448.0, call == "rounded", by_columns, False
            torch.ops._C.per_token_group_fp8_quant(x, out, scales, 128, *rest)

    return run, (out, scales, residual)


def outputs(*arguments):
    run, written = call_of(*arguments)
    run()
    return written


def assert_alike(ours, theirs):
    """A last bit of a float32 can move a few values to the next fp8, which is 12% away at most."""
    (values, scales, residual), (wanted, wanted_scales, wanted_residual) = ours, theirs
    assert torch.equal(residual, wanted_residual)
    torch.testing.assert_close(scales, wanted_scales, rtol=0.008, atol=0)
    assert scales.isclose(wanted_scales, rtol=1e-5, atol=0).float().mean() > 0.99
    torch.testing.assert_close(values.float(), wanted.float(), rtol=0.13, atol=2**-9)
    assert values.float().ne(wanted.float()).float().mean() < 0.005


def microseconds(timer, *arguments):
    """On one input, which the kernel before would have left in L2."""
    run, _ = call_of(*arguments)
    stopwatch = timer.stopwatch([run] * TIMED_CALLS)
    return statistics.median(stopwatch() for _ in range(7))


def main():
    import_module("vllm._custom_ops")
    import_module("gemmpick.integrations.vllm.quantisers").enter()
    timer = SpacedTimer(describe(0))
    timer.calibrate(TIMED_CALLS)
    print(f"{'vLLM, µs, and our speed-up':30}", *(f"{rows:9} rows" for rows in ROWS))
    for call, length in product(CALLS, LENGTHS):
        cells = []
        for rows in ROWS:
            case = call, rows, length, True, torch.bfloat16, "cuda"
            wanted, theirs = outputs(*case), microseconds(timer, *case)
            with gemmpick.enable():
                assert_alike(outputs(*case), wanted)
                cells.append(f"{theirs:8.1f} {theirs / microseconds(timer, *case):5.2f}")
        print(f"{call:23}{length:7}", *cells, flush=True)


if __name__ == "__main__":
    main()
