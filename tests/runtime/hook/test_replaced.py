"""The hook among other kernels of an operator, across a fork, and under new overloads."""

import os
import subprocess
import sys

import pytest
import torch

import gemmpick
from tests.conftest import PYTHONPATH
from tests.products import DEVICE
from tests.runtime.picks import ran, same, select, whole


def printed(script):
    command = [sys.executable, "-c", f"import torch, gemmpick\nDEVICE = {DEVICE!r}\n{script}"]
    environment = os.environ | {"PYTHONPATH": PYTHONPATH}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


STACKED_KERNELS = """
def stack(op, label):
    below = torch.library.get_kernel(f"aten::{op}", DEVICE.upper())
    library = torch.library.Library("aten", "IMPL")
    kernel = lambda *given: (ran.append(label), below.call_boxed(*given))[1]
    library.impl(op, kernel, DEVICE.upper(), with_keyset=True, allow_override=True)
    return library

def multiply():
    x = torch.ones(2, 16, 16, device=DEVICE)
    offsets = torch.tensor([8, 16], dtype=torch.int32, device=DEVICE)
    for call in [lambda: torch.bmm(x, x)] * 2 + [lambda: torch._grouped_mm(x[0], x, offsets)]:
        ran.clear()
        assert (call() == 16).all()
        print("".join(ran) or "-")

ran, OPS = [], ("bmm", "_grouped_mm")
first, second = ([stack(op, label) for op in OPS] for label in "ab")
gemmpick.configure(pins={gemmpick.Problem(16, 16, 16, 2, "rr", "float32"): "torch"})
gemmpick.enable()
multiply()
[library._destroy() for library in second]
multiply()
third = [stack(op, "c") for op in OPS]
[library._destroy() for library in first]
multiply()
[library._destroy() for library in third]
multiply()
print(sum(row.calls for row in gemmpick.coverage()))
"""


def test_the_next_kernel_runs_when_the_one_below_the_hook_is_removed():
    """As torch.backends.python_native removes its kernels, and registers them again."""
    expected = [labels for labels in ("ba", "a", "c", "-") for _ in range(3)]
    assert printed(STACKED_KERNELS) == [*expected, "12"]


FORKS = """
import os, signal, threading
from gemmpick.runtime import hook

hook.install("CPU")
hook.module().record()  # so that every product takes the hook's lock
memory, weight = torch.ones(1 << 20).double(), torch.ones(2, 2).double()

def multiply(stride):
    memory.as_strided((2, 2), (2 + stride % 50000, 1)) @ weight

def keep_busy(step):
    for stride in range(10**12):
        step(stride)

def hold_the_lock(_):
    with hook.lock:
        threading.Event().wait(0.001)
    threading.Event().wait(0.001)

for step in (multiply, multiply, multiply, hold_the_lock):
    threading.Thread(target=keep_busy, args=(step,), daemon=True).start()
status = 0
for _ in range(60):
    if not (child := os.fork()):
        signal.alarm(60)
        multiply(777)
        gemmpick.configure()
        os._exit(0)
    if status := os.waitpid(child, 0)[1]:
        break
print(status, flush=True)
os._exit(0)
"""


def test_a_child_runs_although_other_threads_multiplied_as_it_was_forked():
    assert printed(FORKS) == ["0"]


@pytest.mark.skipif(
    "out" not in torch.ops.aten._grouped_mm.overloads(), reason="needs a newer torch"
)
def test_a_grouped_product_fills_the_output_that_it_is_given():
    select("grouped_mm", "grouped_mm_tiled_64x128x64_s3_w4")
    a, b, out = whole(16, 32), whole(2, 32, 32), whole(16, 32)
    offsets = torch.tensor([8, 16], dtype=torch.int32, device=DEVICE)
    with gemmpick.enable():
        expected = torch._grouped_mm(a, b, offsets)
        torch.ops.aten._grouped_mm.out(a, b, offsets, out=out)
    same(out, expected)
    assert ran() == {"grouped_mm_tiled_64x128x64_s3_w4": 1, None: 1}
