"""Small made-up datasets."""

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.legality import Legality
from gemmpick.core.problem import Problem
from gemmpick.dataset import Dataset, Measurement, Outcome, Setup, Sweep

GPU = Gpu("Test card", 90, 132, 232448, 50 << 20, 80 << 30, 3350.0, 989.0)
SETUP = Setup(GPU, {"driver": "570", "torch": "2.11", "triton": "3.6", "cublas": "12.8"}, "spaced")
SMALL = Instance(
    "small",
    "tiled",
    (("block_m", 16), ("cache", ".cg")),
    Legality((("rc", "bfloat16"),), (("m", 1, 64),), 80, 4096),
)
LARGE = Instance("large", "tiled", (("block_m", 128),))
INSTANCES = (VENDOR, SMALL, LARGE)
DIGESTS = {"vendor": "v1", "tiled": "t1"}


def problem(m):
    return Problem(m, 64, 32)


def sweep(m, time=10.0, digests=DIGESTS, instances=INSTANCES, **facts):
    measurements = tuple(
        Measurement(one.name, Outcome.OK, time + number, None, digests[one.family])
        for number, one in enumerate(instances)
    )
    return Sweep(problem(m), measurements, **facts)


def dataset(*sweeps, setup=SETUP):
    return Dataset.from_sweeps(setup, INSTANCES, sweeps)


def times(data, instance):
    """m -> time, for one instance."""
    rows = data.rows[data.rows["instance"] == instance]
    return {data.problems[p].m: t for p, t in zip(rows["problem"], rows["time_us"], strict=True)}


def results(data):
    """(problem, instance) -> its time, or the outcome where there is none."""
    return {
        (str(one.problem), row.instance): round(row.time_us, 3) if row.time_us else row.outcome
        for one in data.sweeps()
        for row in one.measurements
    }
