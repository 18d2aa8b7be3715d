from __future__ import annotations

import math
import time
from collections import Counter
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

from gemmpick import extras
from gemmpick.core.errors import InputError
from gemmpick.experiments.api.inputs import (
    File,
    Names,
    WorkloadLike,
    counts_of,
    dtypes_of,
    layouts_of,
    shapes_of,
    within,
)
from gemmpick.experiments.api.progress import QUIET, Progress
from gemmpick.experiments.api.results import CollectResult
from gemmpick.kernels import DENSE, operation_named

if TYPE_CHECKING:
    from collections.abc import Sequence

    from gemmpick.collect.source import Job, TimingSource
    from gemmpick.core.instance import Instance
    from gemmpick.dataset import Sweep

MOST_SAMPLED = 1_000_000
_DEFAULT_SAMPLE = 1000
_MOST_MODELS = 64  # collected at once


def collect(
    out: File,
    *,
    operation: str = DENSE,
    workload: WorkloadLike | None = None,
    sample: int | None = None,
    minutes: float = math.inf,
    seed: int = 0,
    layout: Names | None = None,
    dtype: Names | None = None,
    exclude: WorkloadLike | None = None,
    instances: File | None = None,
    timeout: float = 60,
    ray: str | None = None,
    progress: Progress = QUIET,
) -> CollectResult:
    """Benchmark the kernel space on every GPU here, into the dataset `out`.

    Each problem is saved as it is measured, and a later call measures only the rest.
    """
    if not minutes > 0:
        raise InputError(f"--minutes must be more than 0, not {minutes}")
    if sample is None:
        sample = _DEFAULT_SAMPLE if workload is None else 0
    within("--sample", sample, 0, MOST_SAMPLED)
    within("--timeout", timeout, 1, math.inf)
    if instances and operation != DENSE:
        raise InputError(f"--instances adds tiles to dense GEMM, and not to {operation}")
    deadline = time.monotonic() + 60 * minutes
    extras.require("gpu", *([] if ray is None else ["cluster"]))
    from concurrent.futures import ThreadPoolExecutor

    from gemmpick.collect import collector
    from gemmpick.collect.opening import source_per_model
    from gemmpick.collect.outputs import dataset_paths
    from gemmpick.models.split import Split

    collected = operation_named(operation)
    layouts, dtypes = layouts_of(layout), dtypes_of(dtype) or collected.dtypes
    counts = counts_of(workload, next(iter(layouts), "rc"), dtypes[0], progress, operation)
    for problem in collected.sample(sample, seed, dtypes, layouts, shapes_of(exclude, operation)):
        counts.setdefault(problem, 1)
    space = _with_tiles(Path(instances), progress) if instances else collected.space.instances()
    held_out = set(compress(counts, Split().held_out(list(counts))))

    planned: list[Job] = []
    sweeps: list[Counter[str]] = []  # the outcomes of each problem that was measured

    def start(jobs: Sequence[Job]) -> None:
        planned.extend(jobs)
        progress.start(jobs)

    def advance(sweep: Sweep) -> None:
        sweeps.append(Counter(each.outcome.value for each in sweep.measurements))
        progress.advance(sweep)

    def run(source: TimingSource, path: Path) -> None:
        collector.collect(source, counts, space, path, deadline, start, advance, held_out)

    # The sources close first, which ends the threads; each then writes its dataset.
    with ThreadPoolExecutor(_MOST_MODELS) as threads, source_per_model(ray, timeout) as sources:
        paths = dataset_paths(Path(out), [source.setup.gpu for source in sources])
        others = threads.map(run, sources[1:], paths[1:])
        run(sources[0], paths[0])  # in this thread, which Ctrl-C interrupts
        list(others)
    return CollectResult(
        paths, len(sweeps), len(planned) - len(sweeps), dict(sum(sweeps, Counter()))
    )


def _with_tiles(table: Path, progress: Progress) -> Sequence[Instance]:
    from gemmpick.kernels.dense import families
    from gemmpick.kernels.dense.family import is_triton_tile
    from gemmpick.workloads.instance_table import read_instance_table

    tiles = [
        {"block_m": m, "block_n": n, "block_k": k, "stages": 3, "warps": warps}
        for m, n, k, warps in dict.fromkeys(
            (each.block_m, each.block_n, each.block_k, each.num_warps)
            for each in read_instance_table(table)
        )
    ]
    usable = list(filter(is_triton_tile, tiles))
    progress.say(f"{table} has {len(tiles)} distinct tiles.")
    if len(usable) < len(tiles):
        progress.note(
            f"{len(tiles) - len(usable)} of them are left out: Triton takes sides that are "
            "powers of two from 16 to 512, and 1, 2, 4, 8 or 16 warps"
        )
    return families.space(usable)
