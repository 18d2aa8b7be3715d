"""Time, peak memory and file size of `gemmpick train` on two cores.

    python benchmarks/train_cost.py [DATASET...] [--tenfold]

--tenfold then trains on ten times the rows, and compares the processor time of the two runs.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float
    peak_gb: float
    selector_mb: float
    efficiency: dict[str, float]
    error: dict[str, float]


def cost_of_training(datasets):
    command = [sys.executable, "-m", "gemmpick", "train", *datasets, "--json"]
    command += ["--tracking-uri", "sqlite:///mlflow.db"]
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as child:
            report = child.stdout.read()
            _, status, usage = os.wait4(child.pid, 0)  # the usage of this child alone
        if status:
            sys.exit("gemmpick train failed")
        return Cost(
            time.perf_counter() - start,
            usage.ru_utime + usage.ru_stime,
            usage.ru_maxrss * 1024 / 1e9,
            Path(folder, "selector.json").stat().st_size / 1e6,
            json.loads(report)["efficiency"],
            json.loads(report)["prediction_error"],
        )


def write_tenfold(datasets, out):
    """Each problem at ten depths of one alignment. The times are made up, so only cost counts."""
    from gemmpick.dataset import BUNDLED, Dataset, Setup, load, save

    whole = load(datasets or [BUNDLED])

    def deeper(sweep, extra):
        problem = sweep.problem._replace(k=sweep.problem.k + extra)
        ratio = whole.gpu.roofline_us(problem) / whole.gpu.roofline_us(sweep.problem)
        rows = (
            row._replace(time_us=row.time_us and row.time_us * ratio, score_us=None)
            for row in sweep.measurements
        )
        return sweep._replace(problem=problem, measurements=tuple(rows))

    sweeps = (deeper(sweep, 48 * copy) for sweep in whole.sweeps() for copy in range(10))
    setup = Setup(whole.gpu, whole.versions, whole.method)
    grown = Dataset.from_sweeps(setup, whole.instances.values(), sweeps)
    print(f"{len(grown.rows):,} rows, from {len(whole.rows):,}")
    save(grown, out)


def tenfold_cost(datasets):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "tenfold.parquet")
        # A child's peak memory starts at its parent's, so this process must stay small.
        writer = multiprocessing.Process(target=write_tenfold, args=(datasets, out))
        writer.start()
        writer.join()
        return cost_of_training([out])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", type=lambda name: Path(name).resolve())
    parser.add_argument("--tenfold", action="store_true")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])

    cost = cost_of_training(options.datasets)
    print(f"{'processor seconds':26}{cost.processor_seconds:9.3f}", flush=True)
    figures = [
        ("seconds", cost.seconds, "at most", 82),
        ("peak GB", cost.peak_gb, "at most", 3),
        ("selector MB", cost.selector_mb, "at most", 3),
        ("held-out mean", cost.efficiency["mean"], "at least", 0.982),
        ("held-out p10", cost.efficiency["p10"], "at least", 0.94),
        ("held-out worst", cost.efficiency["min"], "at least", 0.65),
        ("error of predict, median", cost.error["median"], "at most", 0.05),
        ("error of predict, p90", cost.error["p90"], "at most", 0.15),
    ]
    if options.tenfold:
        large = tenfold_cost(options.datasets)
        ratio = large.processor_seconds / cost.processor_seconds
        figures += [
            ("tenfold, times as long", ratio, "at most", 12),
            ("tenfold, peak GB", large.peak_gb, "at most", 12),
        ]
    for name, value, side, target in figures:
        is_missed = value > target if side == "at most" else value < target
        print(f"{name:26}{value:9.3f}  (target: {side} {target}{', missed' * is_missed})")


if __name__ == "__main__":
    main()
