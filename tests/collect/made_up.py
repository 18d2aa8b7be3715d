"""A card that runs any instance of the real space, cuBLASLt's included, in a made-up time."""

import math

from gemmpick.dataset import Measurement, Outcome, Setup, Sweep
from gemmpick.selector.cards import H100
from tests.collect.replay import NoLibrary


def time_us(problem, instance):
    """Whole waves of its tile. torch has a tile of 128 by 128."""
    rows, columns = (instance.params.get(side, 128) for side in ("block_m", "block_n"))
    tiles = problem.batch * math.ceil(problem.m / rows) * math.ceil(problem.n / columns)
    return 3 + math.ceil(tiles / H100.sms) * problem.k * (rows * columns + 4096) / 3e6


class MadeUpCard(NoLibrary):
    def __init__(self, gpu=H100):
        self.setup, self.jobs = Setup(gpu, {}, "made up"), []

    def measure(self, jobs, deadline):
        for job in jobs:
            self.jobs.append(job)
            times = {each.name: time_us(job.problem, each) for each in job.instances}
            yield Sweep(
                job.problem, tuple(Measurement(x, Outcome.OK, us, us) for x, us in times.items())
            )

    def roofline(self, problems):
        return None
