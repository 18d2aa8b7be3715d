"""Tuners that fail in every way, and a benchmarker that can run them on the CPU."""

import os
import sys
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch
import triton

from gemmpick.bench.benchmarker import ComparingBenchmarker
from gemmpick.bench.peers import TUNERS
from gemmpick.bench.peers.choice import Choice, PeerKernel, UnfitError
from gemmpick.collect import worker
from gemmpick.kernels.dense.operands import vendor_product
from tests.collect.faults import FaultyBenchmarker

FAILS_AHEAD = 9
right = partial(vendor_product, fast_accum=False)


def skips_a_row(operands):
    right(operands)
    operands.c[-1] = torch.nan


def raises(error, *_):
    raise error


def hangs(*_):
    worker._heartbeat[1] -= 86_400  # as though it had been silent for a day
    time.sleep(3600)


def choosing(*runs):
    return lambda *_: Choice([PeerKernel(run, {"rank": rank}) for rank, run in enumerate(runs)])


def looks_around(problem, gpu, example):
    """Reports what it finds, and then leaves its mark on both."""
    cache = Path(triton.knobs.cache.dir)
    found = {"cached": len(list(cache.iterdir())), "marked": "PEER_WAS_HERE" in os.environ}
    found["prints_to_stderr"] = os.path.sameopenfile(1, 2)
    (cache / "kernel").touch()
    os.environ["PEER_WAS_HERE"] = "1"
    return Choice([PeerKernel(right, found | {"weight": list(example.b.shape)})])


def leaves_a_note(problem, gpu, example, card):
    if problem.m == FAILS_AHEAD:
        os._exit(9)
    with card():
        busy = Path(triton.knobs.cache.dir, "busy")
        busy.touch(exist_ok=False)
        time.sleep(0.05)
        busy.unlink()
    Path(triton.knobs.cache.dir, str(problem.m)).touch()


def finds_its_note(problem, gpu, example):
    found = Path(triton.knobs.cache.dir, str(problem.m)).exists()
    return Choice([PeerKernel(right, {"found": found})])


TUNES = {
    "inductor": finds_its_note,
    "right": choosing(right),
    "allocates": choosing(lambda operands: operands.a @ operands.b),
    "several": choosing(skips_a_row, partial(raises, RuntimeError("no")), right, right),
    "wrong": choosing(skips_a_row),
    "idle": choosing(lambda operands: None),
    "unfit": partial(raises, UnfitError("not this one")),
    "raises": partial(raises, OSError("no compiler")),
    "exits": lambda *_: os._exit(9),
    "hangs": hangs,
    "looks_around": looks_around,
}
STARTS = {"absent": partial(raises, ImportError("no such module")), "dies": partial(os._exit, 9)}


class UnrulyBenchmarker(FaultyBenchmarker, ComparingBenchmarker):
    copy_bytes, square = 2**20, 64

    def __init__(self):
        super().__init__()
        for name in (*TUNES, *STARTS):
            tuner = SimpleNamespace(start=STARTS.get(name, lambda: "1.0"), tune=TUNES.get(name))
            tuner.work_ahead = leaves_a_note
            TUNERS[name], sys.modules[f"gemmpick.bench.peers.{name}"] = name, tuner
