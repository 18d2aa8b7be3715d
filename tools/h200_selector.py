"""Rebuilds the shipped H200 selector from the bundled timings, with no GPU.

    python tools/h200_selector.py

This is the training that ends `gemmpick tune`, with no limit on its time.
"""

import time
from pathlib import Path

from gemmpick.dataset import BUNDLED, Setup, load
from gemmpick.kernels.dense.sampling import sample
from gemmpick.selector.installed import SHIPPED_FOLDER
from gemmpick.tune import tuning, user_selectors
from gemmpick.tune.budget import Budget
from gemmpick.tune.candidate import candidate
from gemmpick.tune.sweep_store import InstanceSpace

A_DAY = 24 * 3600


def main() -> None:
    audit, guided = (load([BUNDLED.with_name(f"h200{part}.parquet")]) for part in ("_audit", ""))
    known = load([BUNDLED])
    digests = known.family_digests() | guided.family_digests()
    space = InstanceSpace(list((audit.instances | guided.instances).values()), digests)
    pool = sample(15_000, 1, sorted({problem.dtype for problem in audit.problems}))
    request = tuning.TuneRequest({}, [], pool, space, known, Budget(time.monotonic(), A_DAY))
    setup = Setup(audit.gpu, audit.versions, audit.method)
    prior = tuning.prior_for(request, audit.gpu)
    measured = tuning.TuneTimings(setup, prior, list(audit.sweeps()), [], list(guided.sweeps()))
    path = Path(SHIPPED_FOLDER, "h200.json")
    path.unlink(missing_ok=True)  # or what the audit set lacks would be picked as in the old file
    borrowed = user_selectors.shipped(audit.gpu)
    user_selectors.write(candidate(measured, request, borrowed).file, path)


if __name__ == "__main__":
    main()
