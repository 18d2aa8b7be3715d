"""A made-up card whose times follow tiles and waves, so that the right picks are known."""

import math
import random

from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.legality import Legality
from gemmpick.core.problem import Problem
from gemmpick.core.quantities import quantities
from gemmpick.dataset import Dataset, Measurement, Outcome, Setup, Sweep
from gemmpick.selector.cards import H100

SETUP = Setup(H100, {"torch": "2.11"}, "spaced")


def tiled(block_m, block_n, *bounds):
    settings = ("block_m", block_m), ("block_n", block_n), ("block_k", 64)
    return Instance(f"tile{block_m}x{block_n}", "tiled", settings, Legality(bounds=bounds))


ALIGNED_ONLY = tiled(128, 256, ("vector_inputs", 16, 16))
TILES = (tiled(16, 32), tiled(16, 128), tiled(64, 64), tiled(128, 128), ALIGNED_ONLY)
INSTANCES = (VENDOR, *TILES)


def time_us(problem, instance):
    if instance == VENDOR:
        unaligned = quantities(problem).vector_inputs < 16
        return 1.15 * (1 + unaligned) * time_us(problem, tiled(128, 128))
    block_m, block_n = instance.params["block_m"], instance.params["block_n"]
    waves = math.ceil(math.ceil(problem.m / block_m) * math.ceil(problem.n / block_n) / H100.sms)
    return 3 + waves * math.ceil(problem.k / 64) * (0.05 + (block_m + block_n) / 500)


def problems(count, seed=0):
    draw = random.Random(seed)
    found = {}
    while len(found) < count:
        m, n, k = (16 * round(2 ** draw.uniform(0, 9)) for _ in range(3))
        found[Problem(m, n, k + (draw.random() < 0.2), layout=draw.choice(("rc", "rr")))] = None
    return list(found)


def measured(problem, instance):
    return Measurement(instance.name, Outcome.OK, time_us(problem, instance))


def dataset(problems, measure=measured, instances=INSTANCES, counts=None):
    """`measure` may return None, for a pair that was not tried."""
    sweeps = []
    for problem in problems:
        rows = (measure(problem, one) for one in instances if one.legality.admits(problem))
        sweeps.append(Sweep(problem, tuple(filter(None, rows)), (counts or {}).get(problem, 1)))
    return Dataset.from_sweeps(SETUP, instances, sweeps)


def table(problems):
    """The lines of a timings table."""
    lines = ["m,n,k,layout,dtype,instance,param_block_m,param_block_n,param_block_k,time_us"]
    for p in problems:
        for one in (VENDOR, *TILES[:-1]):
            params = ",".join(map(str, one.params.values())) or ",,"
            shape = f"{p.m},{p.n},{p.k},{p.layout},{p.dtype}"
            lines.append(f"{shape},{one},{params},{time_us(p, one):.4f}")
    return lines
