import math
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from gemmpick.cli.output import remarks, results
from gemmpick.experiments.extras import require
from gemmpick.problem import LAYOUTS, InputError, Problem, dtype_name

_DEFAULT_SAMPLE = 1000
_MOST_SAMPLED = 1_000_000
_MOST_MODELS = 64  # collected at once


def command(
    out: Annotated[Path, Option(metavar="DATASET", help="The Parquet file to make or resume.")],
    workload: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Measure this file's problems.")
    ] = None,
    sample: Annotated[
        int | None,
        Option(min=0, max=_MOST_SAMPLED, help="Problems to sample [1000 with no workload]."),
    ] = None,
    minutes: Annotated[float, Option(help="Stop after this long, compiling included.")] = math.inf,
    seed: Annotated[int, Option(help="Another seed samples other problems.")] = 0,
    layout: Annotated[
        list[str] | None, Option(help="Layouts to sample; the first fills in for a workload.")
    ] = None,
    dtype: Annotated[
        list[str] | None, Option(help="Dtypes to sample; the first fills in for a workload.")
    ] = None,
    exclude: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Sample no (m, n, k) of this workload.")
    ] = None,
    instances: Annotated[
        Path | None, Option(metavar="FILE", help="Add this instance table's tiles to the space.")
    ] = None,
    timeout: Annotated[
        float, Option(min=1, help="Seconds that one compile or launch may take.")
    ] = 60,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Use this Ray cluster: HOST:PORT or auto.")
    ] = None,
) -> None:
    """Benchmark the kernel space on every GPU here. Run again, it resumes.

    Example: gemmpick collect --sample 500 --minutes 5 --out h100.parquet
    """
    if not minutes > 0:
        raise InputError(f"--minutes must be more than 0, not {minutes}")
    deadline = time.monotonic() + 60 * minutes
    require("gpu")
    if ray is not None:
        require("cluster")
    from gemmpick import kernels
    from gemmpick.cli.progress import SweepProgress
    from gemmpick.cli.workload_files import load_workload, shapes_in
    from gemmpick.collect import shapes
    from gemmpick.collect.collector import collect
    from gemmpick.collect.meters import meter_per_model
    from gemmpick.collect.outputs import dataset_paths

    layouts = [Problem.checked(1, 1, 1, layout=each).layout for each in layout or LAYOUTS]
    dtypes = [dtype_name(each) for each in dtype or ("bfloat16", "float16")]
    counts = dict(load_workload(workload, layouts[0], dtypes[0]).counts) if workload else {}
    excluded = shapes_in(exclude)
    if sample is None:
        sample = 0 if workload else _DEFAULT_SAMPLE
    for problem in shapes.sample(sample, seed, dtypes, layouts, excluded):
        counts.setdefault(problem, 1)
    space = kernels.space(_tiles_of(instances) if instances else ())

    try:
        # The meters close first, which ends the threads; each then writes its dataset.
        with (
            ThreadPoolExecutor(_MOST_MODELS) as threads,
            meter_per_model(ray, timeout) as meters,
            SweepProgress(deadline) as progress,
        ):
            paths = dataset_paths(out, [meter.setup.gpu for meter in meters])
            runs = [
                partial(
                    collect, meter, counts, space, path, deadline, progress.start, progress.advance
                )
                for meter, path in zip(meters, paths, strict=True)
            ]
            others = [threads.submit(run) for run in runs[1:]]
            runs[0]()
            for other in others:
                other.result()
    except KeyboardInterrupt:
        remarks.print(
            "Interrupted. What was measured is saved: the same command goes on from here."
        )
        raise Exit(128 + signal.SIGINT) from None
    written = ", ".join(map(str, paths))
    outcomes = ", ".join(f"{count:,} {name}" for name, count in progress.outcomes.items())
    results.print(
        f"Measured {progress.done:,} problems into {written}: {outcomes or 'nothing new'}."
    )
    if left := progress.jobs - progress.done:
        results.print(f"{left:,} remain. The same command goes on from here.")


def _tiles_of(table: Path) -> list[dict[str, Any]]:
    from gemmpick.kernels.family import is_triton_tile
    from gemmpick.workloads.instance_table import read_instance_table

    tiles = [
        {"block_m": m, "block_n": n, "block_k": k, "stages": 3, "warps": warps}
        for m, n, k, warps in dict.fromkeys(
            (each.block_m, each.block_n, each.block_k, each.num_warps)
            for each in read_instance_table(table)
        )
    ]
    usable = list(filter(is_triton_tile, tiles))
    remarks.print(f"note: {table} has {len(tiles)} distinct tiles")
    if len(usable) < len(tiles):
        remarks.print(
            f"note: {len(tiles) - len(usable)} of them are left out: Triton takes sides that are "
            "powers of two from 16 to 512, and 1, 2, 4, 8 or 16 warps"
        )
    return usable
