"""Made-up timings of the real small families. Run as a module, this is gemmpick replaying them."""

import os
import random
from contextlib import nullcontext
from functools import cache, partial

from gemmpick.collect.collector import contenders
from gemmpick.dataset import Dataset, Measurement, Outcome, Sweep
from gemmpick.kernels.dense import families, sampling
from tests.collect.replay import ReplaySource
from tests.dataset.samples import SETUP
from tests.kinds import thinned

PROBLEMS = sampling.sample(20, 0, ("bfloat16", "float16"))  # those of `collect --sample 20`
COUNTS = dict.fromkeys(PROBLEMS, 1)
TILE = {"block_m": 16, "block_n": 512, "block_k": 16, "stages": 3, "warps": 2}


@cache
def timings(tiles=False):
    """Each problem took one second."""
    space, rng = families.space([TILE] if tiles else []), random.Random(0)
    space = thinned(space, 0)

    def sweep(problem):
        names = [each.name for each in contenders(problem, space)]
        rows = tuple(Measurement(name, Outcome.OK, rng.randint(80, 800) / 8) for name in names)
        return Sweep(problem, rows, seconds=1.0)

    return Dataset.from_sweeps(SETUP, space, map(sweep, PROBLEMS))


if __name__ == "__main__":
    from gemmpick import cli
    from gemmpick.collect import opening
    from gemmpick.kernels.backends import cublaslt_plan

    cublaslt_plan.is_available = lambda: False
    replay = partial(ReplaySource, timings(), float(os.environ.get("PACE", 0)))
    opening._visible_ids = list
    opening.LiveSource = lambda timeout: nullcontext(replay())
    cli.main()
