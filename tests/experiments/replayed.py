"""A made-up run of `bench`, small enough to check by hand."""

from gemmpick import kernels
from gemmpick.collect.collector import contenders
from gemmpick.collect.replay import ReplayMeter
from gemmpick.dataset import Dataset, Measurement, Outcome, Sweep
from gemmpick.problem import VENDOR, Problem
from tests.models.simulated import SETUP

GAIN, LOSS = Problem(16, 512, 256), Problem(256, 512, 256)
COUNTS = {GAIN: 100, LOSS: 3}
PICK, RIVAL = [each for each in contenders(LOSS, kernels.space()) if each.family == "tiled"][:2]
# The time that chooses the winner, then the one that scores it.
TIMES = {
    GAIN: {VENDOR: (21, 20), PICK: (9, 10), RIVAL: (9.5, 5)},
    LOSS: {VENDOR: (41, 40), PICK: (49, 50), RIVAL: (24, 25)},
}


def meter(*failures):
    """A failure is a problem, an instance and its outcome."""
    rows = {
        problem: {each: Measurement(each.name, Outcome.OK, *us) for each, us in times.items()}
        for problem, times in TIMES.items()
    }
    for problem, instance, outcome in failures:
        rows[problem][instance] = Measurement(instance.name, outcome, None, detail="<b>off by 3")
    sweeps = [Sweep(problem, tuple(row.values())) for problem, row in rows.items()]
    return ReplayMeter(Dataset.from_sweeps(SETUP, (VENDOR, PICK, RIVAL), sweeps))
