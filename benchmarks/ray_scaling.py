"""Time a replayed collection on one Ray node and on four. Replay sleeps for the stored time.

python benchmarks/ray_scaling.py [DATASET]
"""

import math
import tempfile
import time
from pathlib import Path

from replaying import dataset_to_replay

from gemmpick.collect.collector import collect
from gemmpick.collect.opening import on_cluster
from gemmpick.dataset import Dataset, load
from tests.collect.local_ray import local_cluster
from tests.collect.replay import ReplaySource

TARGET = 3.5


def timed(stored: Dataset, nodes: int) -> tuple[float, float, str]:
    """Seconds to join the cluster and start its actors, seconds to collect, and the digest."""
    counts, space = dict.fromkeys(stored.problems, 1), list(stored.instances.values())
    with local_cluster(*[1] * nodes) as (cluster, _), tempfile.TemporaryDirectory() as folder:
        out, began = Path(folder, "out.parquet"), time.monotonic()
        with on_cluster(cluster.address, lambda _: ReplaySource(stored, pace=1)) as [source]:
            opened = time.monotonic()
            collect(source, counts, space, out, math.inf)
            return opened - began, time.monotonic() - opened, load([out]).digest()


def main() -> None:
    stored = dataset_to_replay(__doc__, problems=1000)  # as `collect` samples by default
    seconds = sum(each.seconds for each in stored.conditions)
    print(f"{len(stored.problems)} problems, which took the {stored.gpu.name} {seconds:.0f} s")
    (start1, one, digest1), (start4, four, digest4) = timed(stored, 1), timed(stored, 4)
    print(f"1 worker: {one:.1f} s, after {start1:.1f} s to start")
    print(f"4 workers: {four:.1f} s, after {start4:.1f} s to start")
    print(f"speed-up: {one / four:.2f}x (target {TARGET}x)")
    print(f"with the start: {(start1 + one) / (start4 + four):.2f}x")
    print(f"identical datasets: {digest1 == digest4}")


if __name__ == "__main__":
    main()
