"""Time, peak memory and file size of `gemmpick train` on two cores. Fails on a missed target.

python benchmarks/train_cost.py [DATASET...]
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main() -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    datasets = [str(Path(name).resolve()) for name in sys.argv[1:]]
    command = [sys.executable, "-m", "gemmpick", "train", *datasets, "--json"]
    command += ["--tracking-uri", "sqlite:///mlflow.db"]
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True)
        seconds = time.perf_counter() - start
        size = Path(folder, "selector.json").stat().st_size
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    efficiency = json.loads(done.stdout)["efficiency"]

    figures = [
        ("seconds", seconds, "at most", 180),
        ("peak GB", usage.ru_maxrss * 1024 / 1e9, "at most", 3),
        ("selector MB", size / 1e6, "at most", 1),
        ("held-out mean", efficiency["mean"], "at least", 0.98),
        ("held-out p10", efficiency["p10"], "at least", 0.95),
    ]
    missed = []
    for name, value, side, target in figures:
        print(f"{name:18}{value:8.3f}  ({side} {target})")
        if value > target if side == "at most" else value < target:
            missed.append(name)
    print(f"{'processor seconds':18}{usage.ru_utime + usage.ru_stime:8.3f}")
    if missed:
        sys.exit(f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
