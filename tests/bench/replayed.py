"""A made-up run of `bench`, small enough to check by hand."""

import json

from gemmpick.bench.comparisons import peer
from gemmpick.bench.roofline import Roofline
from gemmpick.collect.collector import contenders
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import Problem
from gemmpick.dataset import Dataset, Measurement, Outcome, Sweep
from gemmpick.kernels.dense import families
from tests.collect.replay import ReplaySource
from tests.models.simulated import SETUP

GAIN, LOSS = Problem(16, 512, 256), Problem(256, 512, 256)
COUNTS = {GAIN: 100, LOSS: 3}
PICK, RIVAL = [each for each in contenders(LOSS, families.space()) if each.family == "tiled"][:2]
# The time that chooses the winner, then the one that scores it.
TIMES = {
    GAIN: {VENDOR: (21, 20), PICK: (9, 10), RIVAL: (9.5, 5)},
    LOSS: {VENDOR: (41, 40), PICK: (49, 50), RIVAL: (24, 25)},
}
# A tuner's time, and the seconds that it tuned for.
TUNED = {
    GAIN: {"cublaslt": (16, 0.01), "inductor": (20, 7), "tunableop": (20, 0.1)},
    LOSS: {"cublaslt": (25, 0.03), "inductor": (40, 9), "tunableop": (40, 0.1)},
}
ROOFLINE = Roofline(100.0, {"bfloat16": 500.0})  # memory bounds both problems


class Replayed(ReplaySource):
    def presence(self, name):
        return {"version": "1.0"} if name in TUNED[GAIN] else {"missing": "<i>not installed"}

    def roofline(self, problems):
        return ROOFLINE


def tuned(name, us, seconds):
    candidate = {"config": {"kernels": ["Default"]}, "outcome": "ok", "time_us": us}
    detail = json.dumps({"tuning_s": seconds, "chosen": 0, "candidates": [candidate]})
    return Measurement(peer(name).name, Outcome.OK, us, us, detail=detail)


def source(*failures):
    """A failure is a problem, an instance and its outcome."""
    rows = {
        problem: {each: Measurement(each.name, Outcome.OK, *us) for each, us in times.items()}
        | {peer(name): tuned(name, *figures) for name, figures in TUNED[problem].items()}
        for problem, times in TIMES.items()
    }
    for problem, instance, outcome in failures:
        rows[problem][instance] = Measurement(instance.name, outcome, None, detail="<b>off by 3")
    sweeps = [Sweep(problem, tuple(row.values()), seconds=0.5) for problem, row in rows.items()]
    return Replayed(Dataset.from_sweeps(SETUP, tuple(rows[GAIN]), sweeps))
