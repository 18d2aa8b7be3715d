"""Kill a replayed collection 20 times at random, resume it, and compare with an unbroken one.

python benchmarks/kill_resume.py [DATASET]
"""

import math
import multiprocessing
import random
import signal
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path

from replaying import dataset_to_replay

from gemmpick.collect.collector import collect
from gemmpick.dataset import Dataset, journal, load
from gemmpick.kernels import operation_of
from tests.collect.replay import ReplaySource

KILLS = 20
REPLAY_SECONDS = 20  # of a whole run, so that work remains at the last kill


def run(stored: Dataset, out: Path, pace: float, ready: Connection | None = None) -> None:
    source, counts = ReplaySource(stored, pace), dict.fromkeys(stored.problems, 1)
    if ready:
        operation_of(stored.problems[0]).space.digests()
        ready.send(None)  # kills are not wasted on imports and hashing the kernels
    collect(source, counts, list(stored.instances.values()), out, math.inf)


def main() -> None:
    stored = dataset_to_replay(__doc__, problems=200)
    pace = REPLAY_SECONDS / sum(each.seconds for each in stored.conditions)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["gemmpick.collect.collector", "gemmpick.dataset.recorder", "gemmpick.kernels.dense.space"]
    )
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        unbroken, broken = Path(folder, "unbroken.parquet"), Path(folder, "broken.parquet")
        run(stored, unbroken, 0)
        saved = []
        for _ in range(KILLS):
            heard, ready = context.Pipe(duplex=False)
            process = context.Process(target=run, args=(stored, broken, pace, ready))
            process.start()
            heard.recv()
            time.sleep(rng.uniform(0, 2 * REPLAY_SECONDS / KILLS))
            process.kill()
            process.join()
            if process.exitcode != -signal.SIGKILL:
                sys.exit(f"a run ended by itself, with status {process.exitcode}")
            pending = journal.read(journal.beside(broken))
            saved.append(len(load([broken]).problems) if pending or broken.exists() else 0)
        run(stored, broken, 0)
        expected, found = load([unbroken]), load([broken])
        litter = set(Path(folder).iterdir()) - {unbroken, broken}
    same = found.rows.equals(expected.rows) and found.digest() == expected.digest()
    print(f"problems saved after each kill, of {len(stored.problems)}: {saved}")
    print(f"{len(found.rows):,} measurements against {len(expected.rows):,}; identical: {same}")
    print(f"files left behind: {len(litter)}")
    print(f"no kill lost a saved problem: {saved == sorted(saved)}")


if __name__ == "__main__":
    main()
