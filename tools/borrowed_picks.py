"""Times the H100's picks for other operations than dense GEMM on some of its SMs. Prints JSON.

    python tools/borrowed_picks.py 114 grouped_mm experts block_scaled_mm

Each pick is timed beside torch, on sampled problems whose shapes the selector did not learn.
"""

import argparse
import json
import math
from itertools import compress

import numpy as np
from part_of_card import PartOfCard

from gemmpick.collect.live import LiveSource
from gemmpick.collect.source import Job
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR
from gemmpick.kernels import operation_named
from gemmpick.models.scoring import SLOWER
from gemmpick.models.split import Split
from gemmpick.selector import Selector
from gemmpick.selector.cards import H100
from gemmpick.tune.user_selectors import shipped

_PROBLEMS, _SEED = 50, 114


def jobs_of(name: str, gpu: Gpu) -> list[Job]:
    operation, selector = operation_named(name), Selector(shipped(H100, name))
    drawn = operation.sample(20 * _PROBLEMS, _SEED, operation.dtypes)
    unseen = compress(drawn, Split.recorded(selector.file.about).held_out(drawn))
    jobs = []
    for problem in list(filter(operation.is_comparable_with_vendor, unseen))[:_PROBLEMS]:
        instances = tuple(dict.fromkeys([VENDOR, *selector.picks(problem, gpu, 1)]))
        jobs.append(Job(problem, instances, tuple(map(str, instances))))
    return jobs


def measured(source: LiveSource, name: str) -> dict:
    jobs = {job.problem: job for job in jobs_of(name, source.setup.gpu)}
    speedups, failed = [], []
    for sweep in source.measure(list(jobs.values()), math.inf):
        us = {each.instance: each.score_us for each in sweep.measurements}
        if all(us.values()):
            speedups.append(us[VENDOR.name] / us[jobs[sweep.problem].instances[-1].name])
        else:
            failed += [
                f"{sweep.problem}: {each}" for each in sweep.measurements if not each.score_us
            ]
    return {
        "operation": name,
        "gpu": source.setup.gpu.name,
        "sms": source.setup.gpu.sms,
        "problems": len(speedups),
        "geomean": float(np.exp(np.log(speedups).mean())),
        "min": min(speedups),
        "share_slower": float(np.mean(np.less(speedups, 1 / SLOWER))),
        "failed": failed,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sms", type=int)
    parser.add_argument("operations", nargs="+")
    options = parser.parse_args()
    with LiveSource(benchmarker=PartOfCard(options.sms)) as source:
        for name in options.operations:
            print(json.dumps(measured(source, name)), flush=True)


if __name__ == "__main__":
    main()
